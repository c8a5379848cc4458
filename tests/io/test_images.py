"""Reading frames, masks and label images. OpenCV is the oracle for PNG decoding."""

import struct
import subprocess
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import OpenEXR
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from support.files import SIZE, create_png_chunk, create_unique_flow, write_file, write_npy, write_png, write_tiff

import flowkit as fk
from flowkit.io.images import decode_image, read_image, read_image_size, read_labels, read_mask

FLOW = create_unique_flow(0)
U = FLOW[..., 0]
V = FLOW[..., 1]


@pytest.mark.parametrize("orientation", [3, 6])
def test_jpeg_exif_orientation_is_ignored(orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    frame = Image.fromarray(np.tile(np.arange(0, 240, 30, np.uint8), (6, 1)))
    frame.save(tmp_path / "plain.jpg")
    frame.save(tmp_path / "rotated.jpg", exif=exif)
    write_file(tmp_path / "pairs.csv", "id,flow,image1,image2\na,,rotated.jpg,plain.jpg\n")
    pair = fk.open_dataset("custom", tmp_path).isel(pair=0)
    assert pair.image1.shape == (*SIZE, 3)
    assert_array_equal(pair.image1, pair.image2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("file_format", ["png", "<", ">"])
def test_read_image_returns_rgb_in_0_to_255(dtype, file_format, tmp_path):
    max_level = np.iinfo(dtype).max
    grey = np.linspace(0, max_level, 48).astype(dtype).reshape(SIZE)
    path = (
        write_png(tmp_path / "a.png", grey)
        if file_format == "png"
        else write_tiff(tmp_path / "a.tif", grey, file_format)
    )
    assert read_image_size(path) == SIZE
    assert_allclose(read_image(path), np.dstack([grey / max_level * 255] * 3), rtol=1e-6)


def test_rgba_with_invalid_profile_is_read_silently_as_rgb(tmp_path, capfd):
    rgba = np.random.default_rng(0).integers(0, 256, (*SIZE, 4), np.uint8)
    path = write_png(tmp_path / "a.png", rgba, create_png_chunk(b"iCCP", b"x\0\0"))
    assert_array_equal(read_image(path), rgba[..., :3])
    assert capfd.readouterr() == ("", "")


def write_palette_image(path, mask):
    """Write `mask` as a palette image in which index 0 is white and index 1 is black."""
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette([255, 255, 255, 0, 0, 0, 255, 0, 0])
    image.save(path)


MASK_VARIANTS = {
    **dict.fromkeys(("palette.png", "palette.tif", "palette.bmp"), write_palette_image),
    "black in alpha.png": lambda path, mask: write_png(path, mask[..., None] * np.uint8([0, 0, 0, 255])),
    "white in alpha.png": lambda path, mask: write_png(path, np.dstack([mask | True, mask]) * np.uint8(255)),
    "on transparent.png": lambda path, mask: write_png(path, np.dstack([mask | (V > 0), mask]) * np.uint8(255)),
    "nan.npy": lambda path, mask: write_npy(path, np.where(mask, 1, np.nan)),
    "ones.png": lambda path, mask: write_png(path, mask.astype(np.uint8)),
    "white.png": lambda path, mask: write_png(path, mask * np.uint8(255)),
    "16-bit.png": lambda path, mask: write_png(path, mask * np.uint16(256)),
    "red.png": lambda path, mask: write_png(path, mask[..., None] * np.uint8([255, 0, 0])),
    "opaque.png": lambda path, mask: write_png(path, np.dstack([mask, mask, mask, mask | True]) * np.uint8(255)),
    "bool.npy": lambda path, mask: write_npy(path, mask[None]),
    "logical.mat": lambda path, mask: scipy.io.savemat(path, {"m": mask}),
}


@pytest.mark.parametrize("name", MASK_VARIANTS)
def test_mask_file_variants_are_equivalent(name, tmp_path):
    MASK_VARIANTS[name](tmp_path / name, U > 0)
    assert_array_equal(read_mask(tmp_path / name), U > 0)


def test_mask_with_disjoint_colour_and_alpha_is_rejected(tmp_path):
    with pytest.raises(fk.InputError, match=r"a\.png.*(alpha|transparen)"):
        read_mask(write_png(tmp_path / "a.png", np.dstack([U > 0, U <= 0]) * np.uint8(255)))


def test_jpeg_mask_is_rejected(tmp_path):
    with pytest.raises(fk.InputError, match=r"mask\.jpg.*JPEG"):
        read_mask(write_file(tmp_path / "mask.jpg", b"\xff\xd8"))


@pytest.mark.parametrize("name", ["parts_rgb.exr", "parts_rgba.exr"])
def test_real_exr_label_counts(name, real):
    labels = read_labels(real / "formats" / name, 52)
    counts = dict(zip(*np.unique(labels, return_counts=True), strict=True))
    assert (labels.shape, counts) == ((64, 96), {0: 5472, 4: 480, 16: 128, 21: 48, 43: 8, 52: 8})


@pytest.mark.parametrize("channels", ["R", "Y", "RGB", "RGBA", "RGBZ", "RGBAZ", "RG"])
def test_labels_are_read_from_red_or_only_channel(channels, tmp_path):
    planes = {name: np.full(SIZE, index + 1, np.float32) for index, name in enumerate(channels)}
    OpenEXR.File({"type": OpenEXR.scanlineimage}, planes).write(str(tmp_path / "a.exr"))
    assert_array_equal(read_labels(tmp_path / "a.exr", 52), np.ones(SIZE, np.uint8), strict=True)


@pytest.mark.slow
def test_import_and_decoding_preserve_opencv_log_level(tmp_path):
    code = """
import sys, cv2
cv2.utils.logging.setLogLevel(2)
from flowkit.io.images import decode_image
decode_image(sys.argv[1])
print(cv2.utils.logging.getLogLevel())
"""
    path = write_tiff(tmp_path / "a.tif", np.ones(SIZE, np.uint16), "<")
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "2\n"


def write_png_stream(directory, width, height, bits, colour_type, stream, extra_chunks=()):
    """Write image.png with `stream` split over two IDAT chunks, and valid CRCs."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    chunks = [(b"IHDR", header), *extra_chunks, (b"IDAT", stream[:5]), (b"IDAT", stream[5:]), (b"IEND", b"")]
    content = b"\x89PNG\r\n\x1a\n" + b"".join(create_png_chunk(name, data) for name, data in chunks)
    return write_file(directory / "image.png", content)


def read_with_opencv(path):
    image = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if image.ndim == 2:
        return image
    rgba_order = [2, 1, 0, 3]
    return image[..., rgba_order[: image.shape[2]]]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (4, 2), (6, 4)])
@given(
    seed=st.integers(0, 10**6), width=st.integers(1, 150), height=st.integers(1, 20), max_byte=st.sampled_from([3, 256])
)
def test_png_filters_match_opencv(tmp_path_factory, bits, colour_type, channels, seed, width, height, max_byte):
    rng = np.random.default_rng(seed)
    rows = rng.integers(max_byte, size=(height, 1 + width * channels * bits // 8), dtype=np.uint8)
    rows[:, 0] = rng.integers(5, size=height)
    path = write_png_stream(
        tmp_path_factory.getbasetemp(), width, height, bits, colour_type, zlib.compress(rows.tobytes())
    )
    np.testing.assert_array_equal(decode_image(path), read_with_opencv(path), strict=True)


def test_png_palette_is_expanded_to_rgb(tmp_path):
    path = write_png_stream(tmp_path, 2, 1, 1, 3, zlib.compress(b"\x00\x40"), [(b"PLTE", bytes([1, 2, 3, 4, 5, 6]))])
    assert decode_image(path).tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize(
    "stream",
    [
        zlib.compress(bytes(5)),
        zlib.compress(bytes(10**7)),
        zlib.compress(b"\x05" * 6),
        zlib.compress(bytes(6))[:-1] + b"!",
    ],
    ids=["too few pixels", "too many pixels", "unknown filter", "wrong Adler-32"],
)
def test_corrupt_png_stream_with_valid_crc_is_rejected(tmp_path, stream):
    with pytest.raises(fk.InputError, match=r"image\.png"):
        decode_image(write_png_stream(tmp_path, 2, 2, 8, 0, stream))


@pytest.mark.slow
def test_real_png_files_match_opencv(real):
    files = sorted(real.rglob("*.png"))
    assert len(files) > 20
    for path in files:
        np.testing.assert_array_equal(decode_image(path), read_with_opencv(path), strict=True)


@pytest.mark.parametrize(("colour_type", "shape"), [(0, (1, 2)), (2, (1, 2, 3))])
def test_png_transparency_chunk_adds_no_channel(tmp_path, colour_type, shape):
    pixels = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    transparent_colour = pixels[0, 0].astype(">u2").tobytes()
    stream = zlib.compress(b"\0" + pixels.tobytes())
    path = write_png_stream(tmp_path, 2, 1, 8, colour_type, stream, [(b"tRNS", transparent_colour)])
    np.testing.assert_array_equal(decode_image(path), pixels, strict=True)


def test_png_warnings_are_suppressed_only_inside_decode_image(tmp_path, caplog):
    path = write_png_stream(tmp_path, 1, 1, 8, 0, zlib.compress(bytes(2)), [(b"iCCP", b"x\0\0")])
    decode_image(path)
    assert not caplog.records
    imagecodecs.png_decode(path.read_bytes())
    assert "iCCP" in caplog.text
