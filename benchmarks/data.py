"""Build datasets of any length from hard links to a few dozen distinct synthetic pairs at the real resolutions."""

import itertools
import os
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np

import flowkit as fk
from flowkit.datasets.index import open_index
from flowkit.datasets.manifest import load_manifest
from flowkit.datasets.pairs import format_label

WRITERS = {
    "sintel": lambda root: fk.samples.write_sintel(root, scenes=8, frames=5, size=(436, 1024), seed=7),
    "kitti2015": lambda root: fk.samples.write_kitti(root, pairs=25, size=(375, 1242), seed=7),
    "spring": lambda root: write_spring_sample(root),
    "mhof": lambda root: fk.samples.write_mhof(root, sequences=3, frames=10, seed=7),
    "shof": lambda root: fk.samples.write_shof(root, sequences=25, frames=9, seed=7),
    "piv": lambda root: fk.samples.write_piv(root, frames=4, seed=7),
}


def write_spring_sample(root):
    """Write a Spring sample whose ground truth is encoded like Spring's: float16, with gzip level 5."""
    fk.samples.write_spring(root, scenes=1, frames=2, size=(1080, 1920), seed=7)
    for path in root.rglob("*.flo5"):
        write_flo5(path, fk.read_flow(path).flow.values.astype("f2"))


def write_flo5(path, flow):
    with h5py.File(path, "w") as file:
        file.create_dataset("flow", data=flow, compression="gzip", compression_opts=5)


def get_distinct_pairs(cache_directory, benchmark):
    """Return a dict of labels and paths for each distinct pair, with DIS's flow and variance. Generate them once."""
    root, prediction_directory = (
        cache_directory / "distinct" / benchmark,
        cache_directory / "distinct" / f"{benchmark}-dis",
    )
    only = {"pass": "clean"} if benchmark == "sintel" else None
    if not prediction_directory.exists():
        WRITERS[benchmark](root)
        model = fk.estimators.built_in("dis", uncertainty=benchmark == "sintel")
        fk.predict(model, benchmark, root, prediction_directory, only=only, workers=None)
        for file in prediction_directory.glob("*.flo") if benchmark == "kitti2015" else ():
            fk.convert(file, file.with_suffix(".png"))
        for file in prediction_directory.rglob("*.flo") if benchmark == "spring" else ():
            write_flo5(file.with_suffix(".flo5"), fk.read_flow(file).flow.values)
    index = open_index(benchmark, root).select_pairs({"pass": ["clean"]} if only else {})
    extension = {"kitti2015": ".png", "spring": ".flo5"}.get(benchmark, ".flo")
    return [
        index.get_labels(row)
        | index.reader.get_sources(row)
        | {"dis": prediction_directory / (name + extension), "var": prediction_directory / f"{name}_uncertainty.npy"}
        for row, name in enumerate(index.pairs.ids)
    ]


def create_hard_link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        os.link(source, target)


def link_sintel(root, pairs):
    frames = load_manifest("sintel").get_split("training").frames
    names = (f"{scene}/frame_{frame:04d}" for scene, count in frames.items() for frame in range(1, count))
    for name, pair in zip(names, pairs, strict=False):
        create_hard_link(pair["flow"], root / f"data/training/flow/{name}.flo")
        create_hard_link(pair["occluded"], root / f"data/training/occlusions/{name}.png")
        create_hard_link(pair["image1"], root / f"data/training/clean/{name}.png")
        create_hard_link(pair["dis"], root / f"pred/clean/{name}.flo")
        create_hard_link(pair["var"], root / f"variance/clean/{name}.npy")
        clamped, occlusion_map = pair["var"].with_suffix(".clamped"), pair["var"].with_suffix(".marked")
        if not occlusion_map.exists():
            variance = np.load(pair["var"])
            with open(clamped, "wb") as file:
                np.save(file, variance.clip(1e-3, 1e4))  # as U²Flow does
            occlusion_map.write_bytes(cv2.imencode(".png", np.uint8(255) * (variance > 1))[1])
        create_hard_link(clamped, root / f"clamped/clean/{name}.npy")
        create_hard_link(occlusion_map, root / f"occlusion/clean/{name}.png")


def link_kitti2015(root, pairs):
    directories = {"flow": "flow_occ", "flow_noc": "flow_noc", "foreground": "obj_map", "image1": "image_2"}
    for pair_index, pair in enumerate(pairs):
        for field_name, directory in directories.items():
            create_hard_link(pair[field_name], root / f"data/training/{directory}/{pair_index:06d}_10.png")
        create_hard_link(pair["image2"], root / f"data/training/image_2/{pair_index:06d}_11.png")
        create_hard_link(pair["dis"], root / f"pred/{pair_index:06d}_10.png")


def link_spring(root, pairs):
    """Link `pairs` as scenes of 48 forward pairs of the left camera."""
    maps = {
        "detailed": "detailmap_flow_FW",
        "unmatched": "matchmap_flow_FW",
        "non_rigid": "rigidmap_FW",
        "sky": "skymap",
    }
    for pair_index, pair in enumerate(pairs):
        scene, frame = f"{pair_index // 48 + 1:04d}", f"{pair_index % 48 + 1:04d}"
        name = f"{scene}/flow_FW_left/flow_FW_left_{frame}.flo5"
        create_hard_link(pair["flow"], root / "data/train" / name)
        create_hard_link(pair["dis"], root / "pred" / name)
        for field_name, directory in maps.items():
            create_hard_link(
                pair[field_name], root / f"data/train/{scene}/maps/{directory}_left/{directory}_left_{frame}.png"
            )


def link_mhof(root, pairs):
    for pair_index, pair in enumerate(pairs):
        sequence, frame = pair_index // 90, pair_index % 90 // 9 * 10 + pair_index % 9
        directory = root / f"data/test/{sequence}"
        create_hard_link(pair["flow"], directory / f"flow/{frame:05d}.flo")
        create_hard_link(pair["parts"], directory / f"segm_EXR/{frame:05d}.exr")
        create_hard_link(pair["image1"], directory / f"composition/{frame:05d}.png")
        create_hard_link(pair["image2"], directory / f"composition/{frame + 1:05d}.png")
        create_hard_link(pair["dis"], root / f"pred/{sequence}/{frame:05d}.flo")


def link_shof(root, pairs):
    lines = []
    for pair_index, pair in enumerate(pairs):
        name, next_name = (f"test/{pair_index // 8}/{pair_index % 8 + step:04d}" for step in (0, 1))
        files = {"image1": f"{name}.png", "image2": f"{next_name}.png", "flow": f"{name}.flo", "body": f"{name}_m.png"}
        for field_name, file in files.items():
            create_hard_link(pair[field_name], root / "data" / file)
        create_hard_link(pair["dis"], root / f"pred/{name}.flo")
        lines.append(" ".join(files.values()))
    (root / "data/test.txt").write_text("\n".join(lines))


def link_piv(root, pairs):
    lines = ["id,image1,image2,flow,flow_type,density,speed,sequence"]
    for pair_index, pair in enumerate(pairs):
        name = f"pair_{pair_index:05d}"
        files = {"image1": f"images/{name}a.png", "image2": f"images/{name}b.png", "flow": f"flow/{name}.flo"}
        for field_name, file in files.items():
            create_hard_link(pair[field_name], root / "data" / file)
        create_hard_link(pair["dis"], root / f"pred/{name}.flo")
        labels = [format_label(pair[label]) for label in ("flow_type", "density", "speed")]
        lines.append(",".join([name, *files.values(), *labels, str(pair_index // 3)]))
    (root / "data/pairs.csv").write_text("\n".join(lines))


LINKERS = {
    "sintel": link_sintel,
    "kitti2015": link_kitti2015,
    "spring": link_spring,
    "mhof": link_mhof,
    "shof": link_shof,
    "piv": link_piv,
}


def build_dataset(cache_directory, benchmark, pair_count):
    """Return a directory with data/ and pred/ for `pair_count` pairs. It is built once, under `cache_directory`."""
    root = Path(cache_directory, f"{benchmark}-{pair_count}")
    if not (root / "done").exists():
        shutil.rmtree(root, ignore_errors=True)
        LINKERS[benchmark](
            root, itertools.islice(itertools.cycle(get_distinct_pairs(Path(cache_directory), benchmark)), pair_count)
        )
        (root / "data/SYNTHETIC.txt").write_text("Links to synthetic pairs, for timing.\n")
        (root / "done").touch()
    return root
