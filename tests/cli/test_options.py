"""Parsing of repeated and per-method flags."""

import pytest
from support.scenarios import METHODS, write_kitti_scenario


def test_shared_option_is_recorded_only_where_it_applies(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path)
    options = ["--encoding", "dsec", "--uncertainty", "b=maps", "--uncertainty-kind", "std"]
    result = cli("score", "kitti2015", "--data", "data", "--pred", "a", "--pred", "b", *options, "--json")
    methods = result.json["methods"]
    assert [methods[name].get("encoding") for name in METHODS] == ["dsec", None]
    assert [methods[name].get("uncertainty_kind") for name in METHODS] == [None, "std"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--pred b --scale a=2 --scale 3", {"a": [2], "b": [3]}),
        ("--pred b --scale a=2 --scale a=4", {"a": [4], "b": None}),
        ("--scale a=2 --scale 3", {"a": [3]}),
    ],
)
def test_repeated_flag_precedence(arguments, expected, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path)
    methods = cli("score", "kitti2015", "--data", "data", "--pred", "a", *arguments.split(), "--json").json["methods"]
    assert {name: method.get("scale") for name, method in methods.items()} == expected


def test_global_and_per_method_repairs_accumulate(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path)
    options = ["--repair", "swap", "--repair", "a=negate-u"]
    result = cli("score", "kitti2015", "--data", "data", "--pred", "a", "--pred", "b", *options, "--json")
    assert [result.json["methods"][name]["repair"] for name in METHODS] == [["swap", "negate-u"], ["swap"]]
