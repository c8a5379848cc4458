import pytest
from support.files import write_file, write_flo
from support.vector_grids import create_linear_flow


@pytest.fixture
def score_export(tmp_path, cli):
    """Return a function that scores an export, as text or a path, against `ground_truth` or the linear flow."""

    def run_score(export, options="", ground_truth=None):
        if ground_truth is None:
            ground_truth = create_linear_flow()
        ground_truth_path = write_flo(tmp_path / "t.flo", ground_truth)
        file = write_file(tmp_path / "p.txt", export) if isinstance(export, str) else export
        return cli("score", ground_truth_path, file, "--metrics", "yield,bias_u", "--json", *options.split())

    return run_score
