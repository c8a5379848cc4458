"""Loading and validating custom manifests."""

import re

import numpy as np
import pytest
from support import synthetic
from support.files import get_epe_and_pair_count, get_error_message, write_file
from support.synthetic import create_random_flow

import flowkit as fk

MANIFEST = 'name: clips\nprotocol: general\nid: "{clip}"\nfiles:\n  flow: "t/{clip}.flo"\n  region_left: left.png\n'
BLACK_FRAME = np.zeros((*synthetic.SIZE, 3))


def test_custom_manifest_defines_pairs_and_regions(tmp_path, score_table):
    result = score_table("", write_file(tmp_path / "custom.yml", MANIFEST))
    assert get_epe_and_pair_count(result, region="left") == (1.5, 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_manifest_supports_aliases_in_any_encoding(encoding, tmp_path, score_table):
    text = MANIFEST + "title: &title Düse 20 °C\nsource: *title\n"
    manifest = write_file(tmp_path / "custom.yml", text.encode(encoding))
    assert "Düse 20 °C" in score_table("", manifest, as_json=False).out


@pytest.mark.parametrize("protocol", ["general", "piv", "human", "kitti2012"])
@pytest.mark.parametrize(
    ("field_name", "mask_region", "complement_region"),
    [("occluded", "occ", "noc"), ("foreground", "fg", "bg"), ("body", "body", "background")],
)
def test_mask_defines_regions_under_any_protocol(
    protocol, field_name, mask_region, complement_region, tmp_path, score_table
):
    text = MANIFEST.replace("general", protocol).replace("region_left", field_name)
    result = score_table("", write_file(tmp_path / "custom.yml", text))
    assert get_epe_and_pair_count(result, region=mask_region) == (1.5, 2)
    assert get_epe_and_pair_count(result, region=complement_region) == (0, 2)


@pytest.mark.parametrize(("protocol", "expected"), [("general", 0), ("sintel", 0.75)])
def test_invalid_pixels_are_excluded_except_in_sintel_protocol(protocol, expected, tmp_path, score_table):
    manifest = write_file(
        tmp_path / "custom.yml", MANIFEST.replace("general", protocol).replace("region_left", "invalid")
    )
    assert get_epe_and_pair_count(score_table("", manifest)) == (expected, 2)
    assert fk.open_dataset(manifest, tmp_path / "data").valid.mean() == (1 if expected else 0.5)


def create_alias_chain(template):
    """Return YAML with ten levels of aliases, each of which references the previous level nine times."""
    lines = ["k0: &a0 {x: 1}"]
    for level in range(1, 11):
        references = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"k{level}: &a{level} {template.format(references)}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("- a list", "key: value"),
        (create_alias_chain("[{}]"), "aliases"),
        (create_alias_chain("{{<<: [{}]}}"), "aliases"),
        ("name: &cycle [*cycle]", "aliases"),
        (MANIFEST + "name: twice", "line 7"),
        (MANIFEST + "fils: 1", "'fils'.*'files'"),
        (MANIFEST.replace("flow:", "flo:"), "'flo'.*'flow'"),
        (MANIFEST.replace('"{clip}"', '"{scene}"'), "'scene'"),
        (MANIFEST.replace('"{clip}"', '"{clip:04d}"'), "'{clip:04d}'"),
        (MANIFEST.replace("t/{clip}", "t/{clip"), r"'t/\{clip\.flo'"),
        (MANIFEST.replace("t/{clip}", "t/{}"), r"'t/\{\}\.flo'"),
        (MANIFEST + '  image1: "{clip}/{side}.png"', r"\bside\b"),
        (MANIFEST + "clip: 10", "'frame'"),
        (MANIFEST + "splits: {}", "splits"),
        (MANIFEST + "default: [test]", "'test'"),
        ("name: clips\nprotocol: general", "'table'"),
        ("name: clips\nprotocol: general\nlisted: [image1]", "listed.*flow"),
    ],
)
def test_invalid_manifest_is_rejected(text, expected_pattern, tmp_path, score_table):
    error = get_error_message(score_table("", write_file(tmp_path / "custom.yml", text)))
    assert "custom.yml" in error and re.search(expected_pattern, error)


def compute_norm(vectors):
    return np.linalg.norm(np.asarray(vectors, float), axis=-1)


STRIDED_MANIFEST = """
name: clips
protocol: general
id: "{frame}"
stride: 2
headline: [out2/s5+, aae]
speed_bands: [2, 5]
files: {flow: "to_{next:d}.flo", image1: "{frame:d}.png", image2: "{next:d}.png"}
"""


@pytest.mark.slow
def test_custom_manifest_settings_are_stored_in_results(tmp_path):
    for frame in range(3):
        synthetic.write_array(tmp_path / f"{frame}.png", BLACK_FRAME + frame)
    synthetic.write_array(tmp_path / "to_2.flo", create_random_flow(0))
    synthetic.write_array(tmp_path / "pred/0.flo", create_random_flow(0) + create_random_flow(1, 2))
    (tmp_path / "custom.yml").write_text(STRIDED_MANIFEST)
    assert fk.open_dataset(tmp_path / "custom.yml", tmp_path).image2.max() == 2
    fk.save_results(fk.evaluate(tmp_path / "custom.yml", tmp_path, tmp_path / "pred"), tmp_path / "r.nc")
    (tmp_path / "custom.yml").unlink()
    table = fk.table(tmp_path / "r.nc").values
    assert list(table.columns[1:]) == ["Out-2 s5+ ↓ (%)", "AAE all ↓ (degrees)"]
    assert table.iloc[0, 1] == pytest.approx(
        100 * (compute_norm(create_random_flow(1, 2))[compute_norm(create_random_flow(0)) >= 5] > 2).mean()
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_fragment"),
    [
        ("[2, 5]", "[5, 2]", "speed_bands"),
        ("aae]", "eppe]", "'epe'"),
        ("s5+", "s6+", "s6+"),
        ("stride: 2", "stride: 0", "stride"),
        ("stride: 2", "convention_max_component: {ptlflow: 9}", "convention_max_component"),
        ("stride: 2", "backward: {way: back}", "way"),
        ("stride: 2", "reference: {frame: a}", "robustness"),
    ],
)
def test_invalid_key_error_names_manifest(tmp_path, cli, old, new, expected_fragment):
    synthetic.write_array(tmp_path / "to_2.flo", create_random_flow(0))
    (tmp_path / "custom.yml").write_text(STRIDED_MANIFEST.replace(old, new))
    synthetic.write_array(tmp_path / "pred/0.flo", create_random_flow(0))
    error = get_error_message(cli("score", tmp_path / "custom.yml", "--data", tmp_path, "--pred", tmp_path / "pred"))
    assert expected_fragment in error
    assert "custom.yml" in error or "clips" in error
