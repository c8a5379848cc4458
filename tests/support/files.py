"""Write flow files, images and dataset trees independently of flowkit's writers."""

import struct
import zlib

import h5py
import numpy as np
import OpenEXR

SIZE = (6, 8)


def create_unique_flow(seed, size=SIZE):
    """Return a flow that is unique to `seed`, in multiples of 1/64 px, which every format stores exactly."""
    return (np.random.default_rng(seed).integers(-200, 200, (*size, 2)) / 64).astype(np.float32)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_flo(path, flow):
    return write_file(path, b"PIEH" + struct.pack("<ii", *flow.shape[1::-1]) + flow.astype("<f4").tobytes())


def write_pfm(path, flow):
    """Write a little-endian PFM file: bottom row first, with a third channel of zeros."""
    values = np.dstack([flow, np.zeros(flow.shape[:2])])[::-1].astype("<f4")
    return write_file(path, b"PF\n%d %d\n-1.0\n" % flow.shape[1::-1] + values.tobytes())


def write_flo5(path, flow, **options):
    """Write Spring's HDF5 format. `options` override the arguments of h5py's `create_dataset`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("flow", data=flow, **{"compression": "gzip", "compression_opts": 5} | options)
    return path


def write_npy(path, array):
    with write_file(path, b"").open("wb") as file:
        np.save(file, array)
    return path


def create_png_chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def write_png(path, image, extra=b""):
    """Write an unfiltered PNG. `extra` holds encoded chunks to insert before IDAT."""
    image = np.atleast_3d(image)
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[image.shape[2]]
    header = struct.pack(">IIBBBBB", *image.shape[1::-1], 8 * image.itemsize, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(image.dtype.newbyteorder(">")).tobytes() for row in image)
    chunks = (
        create_png_chunk(b"IHDR", header)
        + extra
        + create_png_chunk(b"IDAT", zlib.compress(rows))
        + create_png_chunk(b"IEND", b"")
    )
    return write_file(path, b"\x89PNG\r\n\x1a\n" + chunks)


def write_tiff(path, grey, order="<"):
    pixels = grey.astype(grey.dtype.newbyteorder(order)).tobytes()
    height, width = grey.shape
    tags = {256: width, 257: height, 258: 8 * grey.itemsize, 259: 1, 262: 1, 273: 8, 278: height, 279: len(pixels)}
    tag_table = b"".join(struct.pack(order + "HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(pixels))
    return write_file(path, header + pixels + struct.pack(order + "H", len(tags)) + tag_table + bytes(4))


def write_kitti_png(path, flow, valid=None):
    valid = np.ones(flow.shape[:2]) if valid is None else valid
    return write_png(path, np.dstack([flow * 64 + 32768, valid]).astype(np.uint16))


def write_random_image(path, size=SIZE):
    return write_png(path, np.random.default_rng(0).integers(1, 256, (*size, 3), np.uint8))


def write_exr(path, labels):
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    OpenEXR.File(header, dict.fromkeys("RGB", labels.astype(np.float32))).write(str(write_file(path, b"")))
    return path


def write_sintel_tree(root):
    """Write two scenes of two pairs each, and return the ground truth by (scene, frame)."""
    keys = [(scene, frame) for scene in ("alley_1", "cave_2") for frame in (1, 2)]
    ground_truth = {key: create_unique_flow(seed) for seed, key in enumerate(keys)}
    for (scene, frame), flow in ground_truth.items():
        write_flo(root / f"training/flow/{scene}/frame_{frame:04}.flo", flow)
        for pass_name in ("clean", "final"):
            for number in (frame, frame + 1):
                write_random_image(root / f"training/{pass_name}/{scene}/frame_{number:04}.png")
    return ground_truth


def write_kitti_tree(root, frames="image_2", sizes=(SIZE,) * 3):
    """Write one pair per entry of `sizes`, with column 0 occluded, and return the list of ground truths."""
    ground_truth = [create_unique_flow(number, size) for number, size in enumerate(sizes)]
    for number, (flow, size) in enumerate(zip(ground_truth, sizes, strict=True)):
        write_kitti_png(root / f"training/flow_occ/{number:06}_10.png", flow)
        write_kitti_png(root / f"training/flow_noc/{number:06}_10.png", flow, np.indices(size)[1] > 0)
        for suffix in (10, 11):
            write_random_image(root / f"training/{frames}/{number:06}_{suffix}.png", size)
    return ground_truth


def write_mhof_tree(split_directory, sequences=(3, 12), frames=range(3)):
    """Write an MHOF split whose left halves have label 16 (head), and return the ground truth by (sequence, frame)."""
    ground_truth = {
        (sequence, frame): create_unique_flow(100 * sequence + frame) for sequence in sequences for frame in frames
    }
    for (sequence, frame), flow in ground_truth.items():
        write_flo(split_directory / f"{sequence}/flow/{frame:05}.flo", flow)
        write_exr(split_directory / f"{sequence}/segm_EXR/{frame:05}.exr", 16 * (np.indices(SIZE)[1] < 4))
        for number in (frame, frame + 1):
            write_random_image(split_directory / f"{sequence}/composition/{number:05}.png")
    return ground_truth


def write_shof_tree(root, names=("data/a/00000", "data/b/00000"), split="test"):
    """Write an SHOF list and its pairs, and return the ground truth by name. The .flo files store its negative."""
    ground_truth = {name: create_unique_flow(seed) for seed, name in enumerate(names)}
    for name, flow in ground_truth.items():
        write_flo(root / f"{name}.flo", -flow)
        for suffix in "ab":
            write_random_image(root / f"{name}{suffix}.png")
    write_file(root / f"{split}.txt", "".join(f"{name}a.png {name}b.png {name}.flo\n" for name in names))
    return ground_truth


def write_custom_tree(root, ids):
    """Write a pairs.csv and its flow files, and return the ground truth by pair id."""
    for seed in range(len(ids)):
        write_flo(root / f"{seed}.flo", create_unique_flow(seed))
    write_file(root / "pairs.csv", "id,flow\n" + "".join(f"{name},{seed}.flo\n" for seed, name in enumerate(ids)))
    return {name: create_unique_flow(seed) for seed, name in enumerate(ids)}


def get_epe_and_pair_count(result, **keys):
    """Return the EPE and the pair count of the score row that matches `keys` (by default, subset "all")."""
    row = result.get_score(**{"subset": "all"} | keys)
    return row["value"], row["pairs"]


def get_error_message(result):
    """Assert that the command exited with status 2 and an empty stdout, and return its stderr."""
    assert (result.status, result.out) == (2, "")
    return result.err
