"""Read and write frames, masks and label images."""

import io
import logging
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import cv2
import imagecodecs
import numpy as np

from flowkit.arrays.conversion import as_labels, as_mask
from flowkit.errors import InputError, handle_read_errors
from flowkit.io.containers import ARRAY_READERS, get_suffix, read_array
from flowkit.io.files import AnyPath, write_bytes
from flowkit.io.limits import format_shape, validate_size

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIBB")  # width, height, bit depth, colour type
_PNG_ANIMATION_CHUNK = b"\0\0\0\x08acTL"
_PNG_GREY = 0
_PNG_GREY_ALPHA = 4
_PNG_RGBA = 6

_EXR_DATA_WINDOW = re.compile(rb"dataWindow\0box2i\0.{4}(.{16})", re.DOTALL)
_EXR_CHANNEL_LIST = re.compile(rb"channels\0chlist\0.{4}((?:[^\0]+\0.{16})+)", re.DOTALL)
_EXR_CHANNEL = re.compile(rb"([^\0]+)\0.{16}", re.DOTALL)

_png_warnings: ContextVar[list[str] | None] = ContextVar("png_warnings", default=None)
_opencv_log_lock = threading.Lock()
_opencv_log_levels: list[int] = []


def decode_image(path: AnyPath, page_index: int | None = None) -> np.ndarray:
    """Decode an image as it is stored: 8 or 16 bits; grey, RGB or RGBA.

    `page_index` selects a page if the file has two. Any other multi-page file is rejected.
    """
    with handle_read_errors(path, "an image"):
        content = Path(path).read_bytes()
        if content.startswith(_PNG_SIGNATURE):
            return _decode_png(path, content)
        return _decode_with_opencv(path, content, page_index)


def _decode_png(path: AnyPath, content: bytes) -> np.ndarray:
    width, height, _, colour_type = _PNG_HEADER.unpack_from(content)
    validate_size(path, (height, width))
    if _PNG_ANIMATION_CHUNK in content[: content.find(b"IDAT")]:
        raise InputError(f"{path} is an animated PNG. Save each of its frames in a separate file.")

    warnings: list[str] = []
    logging.getLogger("imagecodecs").addFilter(_capture_png_warning)
    with _png_warnings.set(warnings):
        image = imagecodecs.png_decode(content)
    # libpng only warns about surplus pixel data. Warnings about metadata, such as a colour profile, are harmless.
    if any("IDAT" in warning for warning in warnings):
        raise ValueError("its pixel data do not match its header")

    if colour_type == _PNG_RGBA or image.ndim == 2:
        return image
    if colour_type == _PNG_GREY_ALPHA:
        return image.take([0, 0, 0, 1], axis=-1)
    # Drop the alpha channel that libpng adds for a tRNS chunk.
    return np.ascontiguousarray(image[..., 0] if colour_type == _PNG_GREY else image[..., :3])


def _capture_png_warning(record: logging.LogRecord) -> bool:
    """Divert a log record that `_decode_png` caused, and pass any record of the host program."""
    warnings = _png_warnings.get()
    if warnings is not None:
        warnings.append(record.getMessage())
    return warnings is None


@contextmanager
def _silence_opencv() -> Iterator[None]:
    """Disable OpenCV's global log. With concurrent calls, the last to exit pops and restores the original level."""
    with _opencv_log_lock:
        _opencv_log_levels.append(cv2.utils.logging.setLogLevel(0))
    try:
        yield
    finally:
        with _opencv_log_lock:
            cv2.utils.logging.setLogLevel(_opencv_log_levels.pop())


def _decode_with_opencv(path: AnyPath, content: bytes, page_index: int | None) -> np.ndarray:
    import imagesize
    from PIL import Image

    width, height = imagesize.get(io.BytesIO(content))
    if width < 0:
        raise ValueError("it is not a PNG, TIFF, JPEG or BMP file")
    validate_size(path, (height, width))
    with _silence_opencv():  # three pages are enough to identify a longer stack
        is_decoded, pages = cv2.imdecodemulti(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED, range=(0, 3))
    if not is_decoded:
        raise ValueError("it is damaged")

    image = pages[0]
    if len(pages) == 2 and page_index is not None:
        image = pages[page_index]
    elif len(pages) > 1:
        raise InputError(
            f"{path} has {'2' if len(pages) == 2 else '3 or more'} pages. Save each page in a separate file. Only a "
            "two-page file that is both image1 and image2 of a pair is read, and only as those two frames."
        )
    elif page_index is not None and getattr(Image.open(io.BytesIO(content)), "is_animated", False):
        raise ValueError("its second page is damaged or truncated")  # OpenCV skips an unreadable page
    if image.ndim == 2:
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def read_image_size(path: AnyPath) -> tuple[int, int]:
    """Return an image's height and width from its header."""
    import imagesize

    is_tiff = get_suffix(path) in (".tif", ".tiff")  # `decode_image` applies the orientation tag of no other format
    with handle_read_errors(path, "an image"):
        width, height = imagesize.get(os.fspath(path), exif_rotation=is_tiff)
    validate_size(path, (height, width))
    return height, width


def is_8_bit_png(path: AnyPath) -> bool:
    """Return whether a file is a PNG of at most 8 bits per channel, which cannot contain flow."""
    if get_suffix(path) != ".png":
        return False
    with handle_read_errors(path, "an image"), open(path, "rb") as file:
        header = file.read(_PNG_HEADER.size)
    return len(header) == _PNG_HEADER.size and _PNG_HEADER.unpack(header)[2] <= 8


def read_image(path: AnyPath, page_index: int | None = None) -> np.ndarray:
    """Read a frame as RGB on 0–255: uint8, or float32 if the file has 16 bits. Alpha is dropped."""
    image = decode_image(path, page_index)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} contains {image.dtype} values. Save frames with 8 or 16 bits per channel.")
    if image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    elif image.shape[2] != 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)
    if image.dtype == np.uint16:
        return image / np.float32(65535 / 255)
    return image


def read_red_or_green(path: AnyPath) -> np.ndarray:
    """Read a mask that is True where red or green is nonzero, or where a grey image is nonzero."""
    image = decode_image(path)
    return image != 0 if image.ndim == 2 else (image[..., 0] | image[..., 1]) != 0


def read_mask(path: AnyPath) -> np.ndarray:
    """Read a mask that is True where the value, the colour or the palette index is nonzero."""
    extension = get_suffix(path)
    if extension in (".jpg", ".jpeg"):
        raise InputError(
            f"{path} is a JPEG file, whose lossy compression spreads a mask beyond its edge. Save it as PNG."
        )
    mask = np.squeeze(read_array(path)) if extension in ARRAY_READERS else _read_indices_or_colours(path)
    if mask.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"{path} has the shape {format_shape(mask.shape)}. Save a mask as height × width.")
    mask = np.atleast_2d(mask)
    return as_mask(mask, mask.shape[:2], str(path))


def _read_indices_or_colours(path: AnyPath) -> np.ndarray:
    """Return the indices of a palette image, or the pixels of any other image."""
    image = decode_image(path)
    if image.ndim == 2 or image.dtype != np.uint8:
        return image
    from PIL import Image

    with handle_read_errors(path, "an image"), Image.open(path) as stored:
        return np.asarray(stored) if stored.mode == "P" else image


def read_labels(path: AnyPath, max_label: int) -> np.ndarray:
    """Read integer labels from 0 to `max_label` from the red, or only, channel of an EXR file."""
    with handle_read_errors(path, "an EXR image"):
        content = Path(path).read_bytes()
        window = _EXR_DATA_WINDOW.search(content)
        channel_list = _EXR_CHANNEL_LIST.search(content)
        if not (window and channel_list):
            raise ValueError("it has no EXR header")
        left, top, right, bottom = struct.unpack("<4i", window[1])
        validate_size(path, (bottom - top + 1, right - left + 1))

        values = imagecodecs.exr_decode(content, planar=True)
        if values.ndim == 3:
            # imagecodecs reorders RGB and RGBA, and keeps the header's order for any other set of channels.
            names = _EXR_CHANNEL.findall(channel_list[1])
            is_reordered = set(names) - {b"A"} == {b"R", b"G", b"B"}
            values = values[0 if is_reordered else names.index(b"R")]
    return as_labels(values, max_label, path)


def encode_image(image: np.ndarray, extension: str, *parameters: int) -> bytes:
    """Encode a grey or RGB image. `parameters` are those of `cv2.imencode`, such as the JPEG quality."""
    if image.ndim == 3:
        image = image[..., ::-1]  # OpenCV expects BGR
    _, content = cv2.imencode(extension, image, parameters)
    return content.tobytes()


def write_image(path: AnyPath, image: np.ndarray) -> None:
    """Write a grey or RGB image of 8 or 16 bits, in the format of the extension."""
    write_bytes(path, encode_image(image, get_suffix(path)))


def write_labels(path: AnyPath, labels: np.ndarray) -> None:
    """Write labels as MHOF stores them: the same floats in an EXR file's R, G and B."""
    rgb = np.dstack([labels.astype(np.float32)] * 3)
    write_bytes(path, bytes(imagecodecs.exr_encode(rgb, compression="zip")))
