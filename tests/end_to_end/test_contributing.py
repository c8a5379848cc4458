"""The examples in CONTRIBUTING.md work when they are applied to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import xarray as xr
from support import synthetic

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def replace_once(path, old, new):
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Return a copy of the package with all examples applied, and with data for the new benchmark."""
    directory = tmp_path_factory.mktemp("checkout")
    for name in ("flowkit", "data_manifests"):
        shutil.copytree(ROOT / name, directory / name)
    guide = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    examples = re.findall(r"```(?:py|yaml)\n# (\S+)\n(.*?)```", guide, re.DOTALL)
    assert len(dict(examples)) == 4
    for name, source in examples:
        with open(directory / name, "a", encoding="utf-8") as file:
            file.write(f"\n\n{source}")

    field = '    tile_size: Annotated[int, Meta(description="The size of a tile.")] = 0\n'
    replace_once(directory / "flowkit/options.py", "    keep_going: ", f"{field}    keep_going: ")
    replace_once(
        directory / "flowkit/evaluation/api.py", "    keep_going: ", "    tile_size: int = 0,\n    keep_going: "
    )

    synthetic.write_predictions(
        directory / "data/flow", {"near": synthetic.create_flow(1), "far": synthetic.create_flow(1)}
    )
    (directory / "model").mkdir()
    for name, u in (("near", 3), ("far", 201)):
        flow = np.dstack([synthetic.create_flow(u), np.zeros(synthetic.SIZE, np.float32)])
        imagecodecs.imwrite(directory / f"model/{name}.tif", flow, photometric="rgb")
    return directory


def run_python(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment, text=True)


@pytest.fixture(scope="module")
def output(checkout):
    """Return the JSON output of one command that uses every addition."""
    command = "-m flowkit score tiles --data data --pred model --metrics mce --tile-size 8 --json --save results.nc"
    return json.loads(run_python(checkout, *command.split()))


def get_score(output, metric):
    (value,) = [row["value"] for row in output["scores"] if (row["metric"], row["region"]) == (metric, "all")]
    return value


def test_new_benchmark_is_scored_from_new_format(output):
    assert get_score(output, "epe") == pytest.approx((2 + 200) / 2)


def test_new_metric_uses_new_statistic(output):
    assert get_score(output, "mce") == pytest.approx((2**3 + 200**3) / 2)


def test_new_check_names_only_faulty_pair(output):
    (verdict,) = [row for row in output["checks"] if row["id"] == "max-error"]
    assert (verdict["status"], verdict["pairs"]) == ("warn", ["far"])


def test_new_option_is_stored_and_printed(checkout, output):
    with xr.open_dataset(checkout / "results.nc") as results:
        assert json.loads(results.attrs["options"])["tile_size"] == 8
    code = (
        "import flowkit as fk, flowkit.results.provenance as p; print(p.format_command(fk.load_results('results.nc')))"
    )
    assert "--tile-size 8" in run_python(checkout, "-c", code)
