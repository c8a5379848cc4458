import pytest
from matplotlib import pyplot
from support.small_samples import get_sample  # noqa: F401


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
