import numpy as np
import pytest
from support.files import SIZE, create_unique_flow, write_file, write_flo, write_png, write_random_image

LEFT_HALF = np.indices(SIZE)[1] < 4


@pytest.fixture
def data_root(tmp_path):
    """Return a dataset path that contains a space, braces and non-ASCII characters."""
    return tmp_path / "données {x} 1"


@pytest.fixture
def prediction_directory(tmp_path):
    return tmp_path / "résultats {y}"


@pytest.fixture
def score_benchmark(cli, data_root, prediction_directory):
    """Return a function that runs `flowkit score --json`, by default on the two directory fixtures."""

    def run_score(benchmark, *arguments, root=data_root, predictions=prediction_directory):
        return cli("score", benchmark, "--data", root, "--pred", predictions, "--json", *arguments)

    return run_score


@pytest.fixture
def score_table(tmp_path, cli):
    """Return a function that scores a pairs.csv. In the left half, pair a has an error of 1 and pair b of 2."""
    for error, name in enumerate("ab", start=1):
        write_flo(tmp_path / f"data/t/{name}.flo", create_unique_flow(error))
        write_flo(tmp_path / f"pred/{name}.flo", create_unique_flow(error) + LEFT_HALF[..., None] * [error, 0])
    write_png(tmp_path / "data/left.png", LEFT_HALF.astype(np.uint8))
    write_random_image(tmp_path / "data/i.png")

    def run_score(table, benchmark="custom", as_json=True):
        write_file(tmp_path / "data/pairs.csv", table)
        flags = ["--json"] if as_json else []
        return cli("score", benchmark, "--data", tmp_path / "data", "--pred", tmp_path / "pred", *flags)

    return run_score
