"""Reading and writing flow files in every registered format."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from support.files import (
    SIZE,
    create_png_chunk,
    create_unique_flow,
    get_epe_and_pair_count,
    get_error_message,
    write_file,
    write_flo,
    write_kitti_png,
    write_npy,
    write_png,
    write_random_image,
)

import flowkit as fk
from flowkit.io.flow import FLOW_FORMATS, FlowFormat
from flowkit.io.images import decode_image

FLOW = create_unique_flow(0)
U = FLOW[..., 0]
V = FLOW[..., 1]


def write_raw_pfm(path, byte_order, header):
    write_file(path, header + np.dstack([FLOW, 0 * U])[::-1].astype(byte_order + "f4").tobytes())


def write_hdf5(path, array, matlab=False):
    with h5py.File(path, "w", userblock_size=512 if matlab else 0) as file:
        file["flow"] = array
    if matlab:
        write_file(path, b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + path.read_bytes()[128:])


FLOW_VARIANTS = {
    "upper.FLO": lambda path: write_flo(path, FLOW),
    "kitti.png": lambda path: write_kitti_png(path, FLOW),
    "half.npy": lambda path: write_npy(path, FLOW.astype(np.float16)),
    "double.NPY": lambda path: write_npy(path, FLOW.astype(">f8")),
    "fortran.npy": lambda path: write_npy(path, np.asfortranarray(FLOW)),
    "batch.npy": lambda path: write_npy(path, FLOW[None]),
    "torch.npy": lambda path: write_npy(path, FLOW.transpose(2, 0, 1)[None]),
    "unnamed.npz": lambda path: np.savez(path, FLOW),
    "named.npz": lambda path: np.savez_compressed(path, other=U, flow=FLOW),
    "with other variables.npz": lambda path: np.savez(
        path, estimate=FLOW, image=np.dstack([U, U, U]), step=0.1, size=SIZE
    ),
    "with other variables.mat": lambda path: scipy.io.savemat(path, {"estimate": FLOW, "dt": 0.1, "x": U}),
    "v then u.nc": lambda path: xr.Dataset(
        {"flow": (("y", "x", "component"), FLOW[..., ::-1])}, {"component": ["v", "u"]}
    ).to_netcdf(path),
    "components.npz": lambda path: np.savez(path, v=V, u=U),
    "little.pfm": lambda path: write_raw_pfm(path, "<", b"PF \n8 6 \n-1.000000 \n"),
    "big.pfm": lambda path: write_raw_pfm(path, ">", b"PF\n8 6\n1\n"),
    "spring.flo5": lambda path: write_hdf5(path, FLOW),
    "v5.mat": lambda path: scipy.io.savemat(path, {"note": "text", "cells": {"a": 1}, "result": FLOW}),
    "v7.mat": lambda path: scipy.io.savemat(path, {"U": U.astype(float), "V": V}, do_compression=True),
    "v7_3.mat": lambda path: write_hdf5(path, FLOW.T, matlab=True),
    "transposed.nc": lambda path: xr.Dataset({"flow": (("component", "x", "y"), FLOW.T)}).to_netcdf(path),
    "classic.nc": lambda path: xr.Dataset({"u": (("y", "x"), U), "v": (("x", "y"), V.T)}).to_netcdf(
        path, engine="scipy"
    ),
}


@pytest.mark.parametrize("name", FLOW_VARIANTS)
def test_flow_file_variants_are_read_and_scored(name, tmp_path, cli):
    FLOW_VARIANTS[name](tmp_path / name)
    flow = fk.read_flow(tmp_path / name).flow
    assert (flow.dims, flow.dtype) == (("y", "x", "component"), np.float32)
    assert_array_equal(flow, FLOW)
    ground_truth = write_flo(tmp_path / "t.flo", FLOW + np.array([3, 4]))
    assert get_epe_and_pair_count(cli("score", ground_truth, tmp_path / name, "--json")) == (5, 1)


@pytest.mark.parametrize("extension", [extension for extension, entry in FLOW_FORMATS.items() if entry.write])
@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(data=st.data(), size=st.tuples(st.integers(1, 5), st.integers(1, 5)))
@pytest.mark.slow
def test_formats_round_trip(extension, tmp_path_factory, data, size):
    png_values = st.integers(-32768, 32767).map(lambda level: level / 64)
    flow = data.draw(
        arrays("f4", (*size, 2), elements=png_values if extension == ".png" else st.floats(-1e9, 1e9, width=32))
    )
    valid = data.draw(arrays(bool, size))
    path = tmp_path_factory.getbasetemp() / f"round{extension}"
    fk.write_flow(path, flow, valid)
    assert_array_equal(fk.read_flow(path).valid, valid)
    assert_array_equal(fk.read_flow(path).flow, np.where(valid[..., None], flow, np.nan))


def test_format_without_writer_is_read_only(tmp_path, monkeypatch):
    monkeypatch.setitem(FLOW_FORMATS, ".raw", FlowFormat(lambda path, options: np.fromfile(path).reshape(*SIZE, 2)))
    path = write_file(tmp_path / "a.raw", FLOW.astype(float).tobytes())
    assert_array_equal(fk.read_flow(path).flow, FLOW)
    with pytest.raises(fk.InputError, match=r"a\.raw.*read-only"):
        fk.write_flow(path, FLOW)
    with pytest.raises(fk.InputError, match=r"a\.raw"):
        fk.read_flow(write_file(path, bytes(8)))


def test_nan_or_huge_vectors_are_invalid(tmp_path):
    path = write_flo(tmp_path / "a.flo", np.array([[[1.6666668e9, 0], [0, np.nan], [0, -np.inf], [1e9, 2]]]))
    assert fk.read_flow(path).valid.values.tolist() == [[False, False, False, True]]


def test_valid_array_masks_vectors(tmp_path):
    np.savez(tmp_path / "a.npz", flow=FLOW, valid=U > 0)
    assert_array_equal(fk.read_flow(tmp_path / "a.npz").valid, U > 0)


def test_kitti_png_levels_match_specification(tmp_path):
    path = write_png(
        tmp_path / "a.png", np.array([[[32832, 32640, 1], [32768, 32768, 1], [32832, 32640, 0]]], np.uint16)
    )
    assert_array_equal(fk.read_flow(path).flow, [[[1, -2], [0, 0], [np.nan, np.nan]]])
    fk.write_flow(path, [[[1.5, -2]]])
    assert decode_image(path)[0, 0].tolist() == [32864, 32640, 1]


def test_kitti_png_rejects_overflow(tmp_path):
    with pytest.raises(fk.InputError, match="600"):
        fk.write_flow(tmp_path / "a.png", [[[600, 0]]])
    assert not list(tmp_path.iterdir())


def test_kitti_png_accepts_only_values_in_range(tmp_path):
    path = tmp_path / "a.png"
    extreme_flow = [[[-512, 512 - 1 / 64]]]
    fk.write_flow(path, extreme_flow)
    assert_array_equal(fk.read_flow(path).flow, extreme_flow)
    for out_of_range in (-512 - 1 / 64, 512):
        with pytest.raises(fk.InputError, match=f"component {out_of_range:g}"):
            fk.write_flow(path, [[[0, out_of_range]]])


def test_truncated_flo_is_rejected(tmp_path):
    path = write_flo(tmp_path / "short.flo", np.zeros((2, 3, 2)))
    assert (path.stat().st_size, fk.read_flow(path).flow.shape) == (60, (2, 3, 2))
    with pytest.raises(fk.InputError, match=r"short\.flo.*59 bytes"):
        fk.read_flow(write_file(path, path.read_bytes()[:59]))


def test_pfm_stores_bottom_row_first(tmp_path):
    path = write_file(tmp_path / "a.pfm", b"PF\n1 2\n-1\n" + struct.pack("<6f", 1, 1, 0, 2, 2, 0))
    assert fk.read_flow(path).flow.values[:, 0, 0].tolist() == [2, 1]


def write_huge_png(path):
    header = create_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 10**9, 10**9, 16, 2, 0, 0, 0))
    write_file(path, b"\x89PNG\r\n\x1a\n" + header + create_png_chunk(b"IEND", b""))


def write_huge_npy(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**9, 2)})


def write_huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("flow", (10**6, 10**6, 2), "f4", chunks=(8, 8, 2))


def write_grouped_mat(path):
    with h5py.File(path, "w") as file:
        file["flow/u"] = U.T
        file["gt"] = FLOW.T


INVALID_FILES = {
    "huge.flo": (lambda path: write_file(path, b"PIEH" + struct.pack("<ii8x", 10**9, 10**9)), "limit"),
    "huge.pfm": (lambda path: write_file(path, "PF\n1000000000 1000000000\n-1\n"), "limit"),
    "huge.png": (write_huge_png, "limit"),
    "huge.npy": (write_huge_npy, "limit"),
    "huge.flo5": (write_huge_hdf5, "limit"),
    "visualization.png": (write_random_image, "8-bit"),
    "pickled.npy": (lambda path: write_npy(path, np.array([{}])), "(?i:object|pickle)"),
    "bytes.npy": (lambda path: write_npy(path, FLOW.astype(np.int8).view(np.uint8)), "uint8"),
    "complex.npy": (lambda path: write_npy(path, U + 1j * V), "complex"),
    "batch.npy": (lambda path: write_npy(path, np.stack([FLOW] * 3)), r"\(3, 6, 8, 2\)"),
    "several.npz": (lambda path: np.savez(path, a=FLOW, b=FLOW), "'flow'"),
    "struct.mat": (
        lambda path: scipy.io.savemat(path, {"flow": {"u": U, "v": V}, "gt": FLOW}),
        r"\[flow, gt\].*struct",
    ),
    "cell.mat": (lambda path: scipy.io.savemat(path, {"flow": np.array([U, "a"], object), "gt": FLOW}), "flow, gt"),
    "group.mat": (write_grouped_mat, "flow, gt"),
    "cases.mat": (lambda path: scipy.io.savemat(path, {"u": U, "v": V, "U": V, "V": U}), "U, V, u, v"),
    "cases.npz": (lambda path: np.savez(path, flow=FLOW, Flow=-FLOW), "Flow, flow"),
    "mismatched.npz": (lambda path: np.savez(path, u=U, v=V.T), "size"),
    "missing.nc": (lambda path: None, "exist"),
    "flow.bin": (lambda path: write_flo(path, FLOW), "format"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_flow_file_error_names_file_and_cause(name, tmp_path):
    write_invalid_file, cause = INVALID_FILES[name]
    write_invalid_file(tmp_path / name)
    with pytest.raises(fk.InputError, match=f"{name}.*{cause}"):
        fk.read_flow(tmp_path / name)


@pytest.mark.parametrize("name", ["gt", "flow_gt", "groundTruth"])
def test_ground_truth_variable_is_not_read_as_prediction(name, tmp_path, cli):
    scipy.io.savemat(tmp_path / "p.mat", {"result": {"u": U, "v": V}, name: FLOW})
    np.savez(tmp_path / "p.npz", my_u=U, my_v=V, **{name: FLOW})
    for file in (tmp_path / "p.mat", tmp_path / "p.npz"):
        message = get_error_message(cli("score", write_flo(tmp_path / "t.flo", FLOW), file))
        assert file.name in message and f"'{name}'" in message
        assert get_epe_and_pair_count(cli("score", file, tmp_path / "t.flo", "--json")) == (0, 1)


@pytest.mark.parametrize("labels", [["v", "u"], ["V", "U"], ["y", "x"]])
def test_write_flow_orders_components_by_label(labels, tmp_path):
    fk.write_flow(tmp_path / "a.flo", xr.DataArray(FLOW[..., ::-1], {"component": labels}, ("y", "x", "component")))
    assert_array_equal(fk.read_flow(tmp_path / "a.flo").flow, FLOW)


def test_real_flo_invalid_pixel_count(real):
    assert (~fk.read_flow(real / "middlebury/other-gt-flow/RubberWhale/flow10.flo").valid).sum() == 3622
