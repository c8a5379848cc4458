"""The examples in the docs run, and their links and names exist."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from matplotlib import pyplot
from support.in_process_kernel import run_kernels_in_process

import flowkit as fk
from flowkit.errors import format_flag
from flowkit.io.text import read_yaml
from flowkit.options import PredictionOptions, RunOptions

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reports/examples/*.md")])


def find_examples(page):
    """Return (language, code) for each python, bash and yaml block. A yaml block's first line has its file name."""
    return re.findall(r"^```(python|bash|yaml)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_bash_example(code, cli):
    """Run the leading flowkit commands that have no shell syntax in this process, and the remaining lines in bash."""
    lines = code.replace("\\\n", " ").splitlines()
    while lines and re.fullmatch(r"flowkit [\w ./=,%-]+", lines[0]):
        result = cli(*lines.pop(0).split()[1:])
        assert result.status == 0, code + result.err
    process = subprocess.run(["bash", "-ec", "\n".join(lines)], capture_output=True, text=True)
    assert process.returncode == 0, code + process.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_examples(page) and page.name != "CONTRIBUTING.md"],
    ids=lambda page: page.name,
)
@run_kernels_in_process(draw_figures=False)
def test_examples_run(page, scratch, monkeypatch, cli):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("pytorch_lightning")
    sample_names = {"kitti2015", *re.findall(r"samples/(\w+)/", page.read_text("utf-8"))}
    sample_roots = {fk.samples.example(name).data.parents[1] for name in sample_names}
    (scratch / "samples").symlink_to(*sample_roots)
    monkeypatch.chdir(scratch)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {}
    for language, code in find_examples(page):
        if language == "python":
            exec(code, namespace)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        else:
            run_bash_example(code, cli)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_metric_and_option_is_documented():
    text = " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    names = [f"`{name}`" for name in fk.metrics.METRICS]
    names += map(format_flag, PredictionOptions.__struct_fields__[1:] + RunOptions.__struct_fields__)
    assert [name for name in names if name not in text] == []


def test_conda_environment_installs_package_on_required_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    dependencies = read_yaml(ROOT / "environment.yml")["dependencies"]
    assert f"python{project['requires-python'].removeprefix('>')}" in dependencies
    assert {"pip": [f".[{','.join(sorted(project['optional-dependencies'], reverse=True))}]"]} in dependencies
