"""Every reader handles a truncated or corrupt file with an InputError or a valid result, and prints nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import scipy.io
from support.files import (
    SIZE,
    create_unique_flow,
    get_error_message,
    write_exr,
    write_file,
    write_mhof_tree,
    write_npy,
    write_random_image,
    write_tiff,
)

import flowkit as fk
from flowkit.datasets.index import open_index
from flowkit.datasets.manifest import load_manifest
from flowkit.io.files import get_bundled_path
from flowkit.io.flow import FLOW_FORMATS
from flowkit.io.images import read_image, read_labels

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
VECTOR_ROWS = "".join(f"{x}, {y}, 0.5, -1.5, 1\n" for y, x in product((8, 16), (8, 16, 24)))
FLOW_FILES = [f"a{extension}" for extension, entry in FLOW_FORMATS.items() if entry.write]


# The writer and the reader of each file name.
WRITERS_AND_READERS = {
    **dict.fromkeys(FLOW_FILES, (lambda path: fk.write_flow(path, create_unique_flow(0)), fk.read_flow)),
    "compressed.mat": (
        lambda path: scipy.io.savemat(path, {"flow": create_unique_flow(0)}, do_compression=True),
        fk.read_flow,
    ),
    "frame.png": (write_random_image, read_image),
    "frame.tif": (lambda path: write_tiff(path, np.ones(SIZE, np.uint16), ">"), read_image),
    "a.vec": (
        lambda path: write_file(path, f'VARIABLES="X mm" "Y mm" "U m/s" "V m/s" "CHC" ZONE I=3 J=2\n{VECTOR_ROWS}'),
        fk.read_vectors,
    ),
    "headerless.txt": (
        lambda path: write_file(path, VECTOR_ROWS),
        lambda path: fk.read_vectors(path, program="pivlab"),
    ),
    "pairs.csv": (
        lambda path: write_file(path, 'id,flow,speed\n"a",a.flo,1\nb,b.flo,4\n'),
        lambda path: open_index("custom", path),
    ),
    "custom.yml": (
        lambda path: write_file(path, (get_bundled_path("data_manifests") / "mhof.yml").read_bytes()),
        load_manifest,
    ),
}


def generate_corruptions(content, trial_count):
    rng = np.random.default_rng(0)
    for trial in range(trial_count):
        corrupted = bytearray(content)
        offset = rng.integers(len(content))
        corrupted[offset] = rng.choice([0, 255, corrupted[offset] ^ 1, rng.integers(256)])
        yield bytes(corrupted) if trial % 4 else content[:offset]


def collect_errors(path, read, trial_count):
    messages = []
    for content in generate_corruptions(path.read_bytes(), trial_count):
        try:
            read(write_file(path, content))
        except fk.InputError as error:
            messages.append(str(error))
    return messages


@pytest.mark.parametrize("name", WRITERS_AND_READERS)
@pytest.mark.slow
def test_corrupt_file_error_names_file_and_prints_nothing(name, tmp_path, capfd):
    write, read = WRITERS_AND_READERS[name]
    write(tmp_path / name)
    read(tmp_path / name)
    messages = collect_errors(tmp_path / name, read, 60 if name.endswith((".nc", ".yml")) else 200)
    assert messages and all(name in message for message in messages)
    assert capfd.readouterr() == ("", "")


def test_corrupt_labels_print_nothing_on_any_thread(tmp_path, capfd):
    def collect_label_errors(path):
        return collect_errors(path, lambda file: read_labels(file, 52), 100)

    paths = [write_exr(tmp_path / f"{number}.exr", np.indices(SIZE)[1]) for number in range(3)]
    original_stdout = sys.stdout
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(collect_label_errors, paths))
    assert capfd.readouterr().out == ""
    assert sys.stdout is original_stdout


def test_truncated_label_file_prints_no_json(tmp_path, cli):
    for (sequence, frame), flow in write_mhof_tree(tmp_path / "data/test").items():
        write_npy(tmp_path / f"pred/{sequence}/{frame:05}.npy", flow)
    labels = tmp_path / "data/test/3/segm_EXR/00001.exr"
    write_file(labels, labels.read_bytes()[:-9])
    result = cli("score", "mhof", "--data", tmp_path / "data", "--pred", tmp_path / "pred", "--json")
    assert "00001.exr" in get_error_message(result)
