"""Convert the pairs and the predictions that a user passes, as paths or as Datasets, to the readers' inputs."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from msgspec import structs

from flowkit.datasets.applicability import validate_index_options
from flowkit.datasets.ground_truth import FRAME_FIELDS, REGION_PREFIX, SUBPIXEL_FLOW, is_field_name
from flowkit.datasets.index import Index, open_index
from flowkit.datasets.manifest import Manifest, has_convention_masks, load_manifest
from flowkit.datasets.pairs import ArraySource, Labels, Pairs
from flowkit.datasets.sources import Source, name_methods
from flowkit.datasets.uncertainty import resolve_kind
from flowkit.datasets.xarray_backend import (
    CHANNEL_AXIS,
    COMPONENT_AXIS,
    Address,
    Origin,
    build_pair_dataset,
    build_prediction_dataset,
    trace_variable,
)
from flowkit.errors import InputError
from flowkit.io.files import AnyPath
from flowkit.options import DIRECTORY_OPTIONS, PredictionOptions, RunOptions, get_changed_fields, parse_struct

IN_MEMORY = "in memory"
"""The placeholder for the directory of an uncertainty or an occlusion map that is an array."""
Labelled = xr.Dataset | xr.DataArray
Method = AnyPath | Labelled | Callable[..., Any]
"""One method's directory, Dataset or model."""
Predictions = Method | Sequence[AnyPath] | Mapping[str, Method | Sequence[Method]]
"""One method, several directories, or methods and lists of seeds by name."""


@dataclass(frozen=True)
class Selection:
    """The pairs to score."""

    full_index: Index
    """All pairs of the split. Files are matched against these, so that no pair gets the file of an unselected one."""
    index: Index
    root: str
    """The data's directory as the user passed it, or empty if the pairs are arrays."""
    synthetic: bool
    edited: bool = False
    """Whether the pairs are a Dataset whose values differ from its files."""

    @property
    def searched_index(self) -> Index:
        """The pairs that prediction files are matched against: all of the selected subsets, such as Sintel's passes."""
        return self.full_index.select_subsets(self.index.pairs.labels.get(self.index.manifest.apart, ()))


def select_pairs(benchmark: AnyPath, root: AnyPath | Labelled, options: RunOptions) -> Selection:
    """Return the pairs of ``benchmark`` that ``options`` select from ``root``, a directory or a Dataset.

    An unedited lazy Dataset is read from its files.
    """
    if not isinstance(root, Labelled):
        full_index = open_index(benchmark, root, options.split, options.truth_encoding)
        validate_index_options(full_index, options)
        full_index = full_index.apply_convention(options.convention)
        return Selection(full_index, full_index.select_pairs(options.only), os.fspath(root), full_index.synthetic)

    manifest = load_manifest(benchmark)
    dataset = _normalize_dataset(root, "pairs")
    split = manifest.resolve_split_name(options.split or dataset.attrs.get("split"))
    _validate_split(dataset, "pairs", manifest, split)
    if options.truth_encoding:
        raise InputError(
            "`truth_encoding=` cannot apply to a Dataset, which is decoded already. Pass it to open_dataset instead."
        )
    ids = _get_ids(dataset)
    labels = _get_labels(dataset)

    origin = _find_origin(dataset)
    if origin and not origin.source and _is_unedited(dataset, build_pair_dataset(origin)):
        full_index = origin.full_index.apply_convention(options.convention)
        index = full_index.take([full_index.rows[pair] for pair in ids])
        index = replace(index, pairs=replace(index.pairs, labels=labels))
        return Selection(full_index, index.select_pairs(options.only), origin.root, full_index.synthetic)
    if has_convention_masks(manifest.name, options.convention):
        raise InputError(
            f"On {manifest.name}, the convention {options.convention} scores pixels that open_dataset removes. "
            "Pass the data's directory, or the Dataset without loading or editing it."
        )

    index = Index(manifest, Path("the Dataset"), split, Pairs(ids, labels, _get_pair_columns(dataset, manifest)))
    selection = Selection(index, index.select_pairs(options.only), "", dataset.attrs.get("source") == "synthetic")
    attributes = dataset["pair"].attrs | dataset.attrs
    if "height" in dataset.coords and not attributes:  # it was opened by flowkit, and an operation dropped them
        return replace(selection, edited=True)
    with suppress(InputError, KeyError):  # the Dataset has no files, or they lack some of its pairs
        if not origin or origin.source:
            full_index = open_index(manifest, attributes["root"], split, attributes["truth_encoding"])
            origin = Origin(attributes["root"], full_index, full_index.take([full_index.rows[pair] for pair in ids]))
        return replace(selection, full_index=origin.full_index, edited=_differs_from_files(dataset, origin))
    return selection


def create_dataset_source(
    predictions: Labelled, method: PredictionOptions, index: Index, pairs: AnyPath | Labelled
) -> Source:
    """Return the source of a Dataset of predictions. ``pairs`` is the ground truth as the user passed it."""
    dataset = _normalize_dataset(predictions, "predictions")
    if isinstance(pairs, Labelled):
        dataset = _align_pixels(dataset, _normalize_dataset(pairs, "pairs"), method)
    _validate_split(dataset, "predictions", index.manifest, index.split)
    if "flow" not in dataset:
        raise InputError(
            f"The Dataset of predictions has no variable named flow, only {list(dataset)}. Rename the variable, or "
            "use open_predictions."
        )
    options = get_changed_fields(method).keys()
    reject_file_options(method, "a Dataset")
    ids = _get_ids(dataset)
    origin = _find_origin(dataset)
    if origin and origin.source and options <= {"trained_on", "variant"}:
        source = origin.source
        original = build_prediction_dataset(origin)
        if _is_unedited(dataset, original) and _get_options(dataset).items() <= _get_options(original).items():
            trained_on = tuple(dict.fromkeys(source.method.trained_on + method.trained_on))
            return replace(
                source,
                method=structs.replace(source.method, trained_on=trained_on, variant=method.variant),
                files=source.files | {"flow": {pair: source.files["flow"][pair] for pair in ids}},
            )

    if index.manifest.reference:
        raise InputError(
            f"{index.manifest.name} also needs each method's clean predictions. Pass a directory instead of a Dataset."
        )
    if dataset["flow"].attrs.get("points") == "windows":
        raise InputError(
            "These window vectors were interpolated to pixels, which would change their scores. Pass their "
            "directory, or the Dataset of open_predictions without loading or editing it."
        )
    files = {}
    for name in ("flow", "uncertainty", "occlusion", "predicted"):
        if name in dataset:
            files[name] = dict(zip(ids, _get_column(dataset, name, "predicted"), strict=True))
    return Source(_merge_options(dataset, method), index, files)


def reject_file_options(method: PredictionOptions, description: str) -> None:
    """Raise `InputError` if ``method`` has an option for files, although its predictions are ``description``."""
    if file_options := get_changed_fields(method).keys() & {*DIRECTORY_OPTIONS, "encoding", "frame_offset"}:
        raise InputError(
            f"`{min(file_options)}=` describes files, but these predictions are {description}. Remove it, or pass it "
            "to open_predictions. In memory, the maps are named uncertainty and occlusion."
        )


def _get_options(predictions: xr.Dataset) -> dict[str, object]:
    """Return the prediction options that the attributes of a Dataset state."""
    options = {option: predictions.attrs.get(option) for option in ("ran_at", "trained_on")}
    if predictions["flow"].attrs.get("vectors_at"):
        options["vectors_at"] = predictions["flow"].attrs["vectors_at"]
    if "uncertainty" in predictions:
        options["uncertainty_kind"] = predictions["uncertainty"].attrs.get("kind")
    return {option: value for option, value in options.items() if value is not None}


def _merge_options(predictions: xr.Dataset, method: PredictionOptions) -> PredictionOptions:
    """Return ``method`` with the Dataset's attributes as its defaults."""
    stated = parse_struct(
        PredictionOptions, _get_options(predictions), "The attributes of the Dataset of predictions: "
    )
    if stated.vectors_at == "start":
        stated = structs.replace(stated, vectors_at=None)
    options = get_changed_fields(method)
    options["trained_on"] = tuple(dict.fromkeys(stated.trained_on + method.trained_on))
    if "uncertainty" in predictions:
        options["uncertainty"] = IN_MEMORY
        options["uncertainty_kind"] = resolve_kind(method.uncertainty_kind, stated.uncertainty_kind)
    if "occlusion" in predictions:
        options["occlusion"] = IN_MEMORY
    return structs.replace(stated, **options)


def _find_origin(dataset: xr.Dataset) -> Origin | None:
    """Return the origin of the first variable that is still lazy, if it has all of the Dataset's pairs."""
    for variable in dataset.values():
        match trace_variable(variable):
            case {"pair": [Address(origin), *_]} if origin.index.rows.keys() >= set(_get_ids(dataset)):
                return origin
    return None


def _is_unedited(dataset: xr.Dataset, original: xr.Dataset) -> bool:
    """Return whether ``dataset`` is a lazy selection of the pairs in ``original``, with all variables and pixels."""
    expected = original.sel(pair=_get_ids(dataset))
    return (
        dataset.data_vars.keys() == expected.data_vars.keys()
        and all(labels.equals(dataset.indexes.get(axis)) for axis, labels in expected.indexes.items())
        and all(trace_variable(dataset[name]) == trace_variable(variable) for name, variable in expected.items())
    )


def _differs_from_files(dataset: xr.Dataset, origin: Origin) -> bool:
    """Return whether any pair of ``dataset`` has other values than its files. Unreadable files are skipped."""
    expected = build_pair_dataset(origin).sel(pair=_get_ids(dataset))
    for name in map(str, expected.data_vars):
        if name not in dataset or trace_variable(dataset[name]) == trace_variable(expected[name]):
            continue
        for actual, stored in zip(_split_pairs(dataset, name), _split_pairs(expected, name), strict=True):
            with suppress(InputError):
                if not actual.transpose(*stored.dims, ..., missing_dims="ignore").equals(stored):
                    return True
    return False


def _normalize_dataset(value: Labelled, description: str) -> xr.Dataset:
    """Return a Dataset with the axes ``pair``, ``y`` and ``x``, and with its labelled axes in standard order."""
    dataset = value.to_dataset(name="flow") if isinstance(value, xr.DataArray) else value
    if not {"y", "x"} <= set(dataset.dims):
        raise InputError(
            f"The Dataset of {description} has the axes {list(dataset.dims)}. Name them pair, y, x and component."
        )
    if "pair" not in dataset.dims:
        dataset = xr.concat([dataset], "pair", data_vars="all", coords="all")
    if not dataset.sizes["pair"] or not dataset.get_index("pair").is_unique:
        raise InputError(f"The Dataset of {description} has no pairs, or has a pair twice. Select each pair once.")
    for axis, order in (COMPONENT_AXIS | CHANNEL_AXIS).items():
        labels = list(dataset.indexes.get(axis, order))
        if labels != order and sorted(labels) == sorted(order):
            dataset = dataset.sel({axis: order})
    for axis in "yx":
        if "height" in dataset.coords and not dataset.get_index(axis).is_monotonic_increasing:
            dataset = dataset.sortby(axis)
    return dataset


def _validate_split(dataset: xr.Dataset, description: str, manifest: Manifest, split: str) -> None:
    expected = f"{manifest.name}/{split}"
    actual = f"{dataset.attrs.get('benchmark', manifest.name)}/{dataset.attrs.get('split', split)}"
    if actual != expected:
        raise InputError(
            f"The Dataset of {description} is of {actual}, not of {expected}. Open it with the benchmark and `split=` "
            "that you score."
        )


def _align_pixels(predictions: xr.Dataset, pairs: xr.Dataset, method: PredictionOptions) -> xr.Dataset:
    """Select the predictions at the ``y`` and ``x`` labels of ``pairs``, which may be cropped."""
    is_cropped = _is_cropped(pairs) or _is_cropped(predictions)
    allows_other_size = is_cropped and not method.fit and "height" in predictions.coords
    for axis in sorted({"y", "x"}.intersection(pairs.indexes, predictions.indexes)):
        expected = pairs.indexes[axis]
        actual = predictions.indexes[axis]
        if actual.equals(expected) or (len(actual) != len(expected) and not allows_other_size):
            continue  # a fit resizes it, or only its padding differs
        if not expected.isin(actual).all():
            raise InputError(
                f"The pairs and the predictions have different '{axis}' labels. Select the same labels from both."
            )
        predictions = predictions.sel({axis: expected})
    return predictions


def validate_not_cropped(pairs: AnyPath | Labelled) -> None:
    """Raise `InputError` if ``pairs`` is cropped, since prediction files have no pixel labels to align by."""
    if isinstance(pairs, Labelled) and _is_cropped(pairs):
        raise InputError(
            "The Dataset of pairs is cropped, but prediction files cannot be aligned to a crop. Pass the result of "
            "open_predictions instead of a directory."
        )


def _is_cropped(dataset: Labelled) -> bool:
    if "height" not in dataset.coords:
        return False
    return bool(dataset.sizes["y"] < dataset["height"].max() or dataset.sizes["x"] < dataset["width"].max())


def _get_ids(dataset: xr.Dataset) -> list[str]:
    return dataset["pair"].values.astype(str).tolist()


def _get_labels(dataset: xr.Dataset) -> Labels:
    """Return the coordinates along ``pair``, without the prefix that `get_coordinate_names` adds."""
    labels = {}
    for name in map(str, dataset.coords):
        if dataset[name].dims == ("pair",) and name not in ("pair", "height", "width"):
            label = name.removeprefix("label_")
            labels[label if label in dataset.variables else name] = dataset[name].values.tolist()
    return labels


def _get_pair_columns(dataset: xr.Dataset, manifest: Manifest) -> dict[str, list[ArraySource]]:
    """Return the variables by field name. Any other mask is a custom region."""
    columns = {}
    for name in map(str, dataset.data_vars):
        if name == "flow":
            field_name = dataset[name].attrs.get("layer", name)
        elif name == "valid":
            field_name = "mask"
        elif is_field_name(name) or name == SUBPIXEL_FLOW:
            field_name = name
        elif _is_mask(dataset[name]):
            field_name = REGION_PREFIX + name
        else:
            continue
        columns[field_name] = _get_column(dataset, name, "ground-truth")
    if not {"flow", "flow_noc", *FRAME_FIELDS} & columns.keys():
        raise InputError(
            f"The Dataset of pairs has no flow and no frames, only {list(dataset)}. Name its variables flow, image1 "
            "and image2, or use open_dataset."
        )
    if manifest.ground_truth_rules.has_subpixel_flow and "flow" in columns and SUBPIXEL_FLOW not in columns:
        raise InputError(
            f"{manifest.name} is scored against four ground-truth vectors per pixel. Keep the variable {SUBPIXEL_FLOW}."
        )
    if manifest.sparse and "flow" in dataset and "valid" not in dataset and not dataset["flow"][0].isnull().any():
        raise InputError(
            f"{manifest.name}'s ground truth is sparse, but the Dataset marks no pixel as invalid. Add the mask as "
            "the variable valid, or set unknown vectors to NaN."
        )
    return columns


def _is_mask(variable: xr.DataArray) -> bool:
    """Return whether a variable is a boolean image, or was one before ``where`` converted it to float."""
    if not {"y", "x"} <= set(variable.dims):
        return False
    return variable.dtype == bool or bool(variable.isel(pair=0, missing_dims="ignore").fillna(0).isin([0, 1]).all())


def _get_column(dataset: xr.Dataset, name: str, qualifier: str) -> list[ArraySource]:
    """Return one variable as a column for a reader."""
    if not {"y", "x"} <= set(dataset[name].dims):
        raise InputError(
            f"The variable {name} has the axes {[*dataset[name].dims]}; expected y and x among them. Broadcast it to "
            "both."
        )
    arrays = zip(_get_ids(dataset), _split_pairs(dataset, name), strict=True)
    return [ArraySource(f"The {qualifier} {name} of {pair}", values) for pair, values in arrays]


def _split_pairs(dataset: xr.Dataset, name: str) -> Iterator[xr.Variable]:
    """Yield each pair of a variable without its padding. A lazy variable stays lazy."""
    heights = _get_unpadded_lengths(dataset, "y", "height")
    widths = _get_unpadded_lengths(dataset, "x", "width")
    for row, (height, width) in enumerate(zip(heights, widths, strict=True)):
        yield dataset.variables[name].isel(pair=row, y=slice(height), x=slice(width), missing_dims="ignore")


def _get_unpadded_lengths(dataset: xr.Dataset, axis: str, coordinate: str) -> np.ndarray:
    """Return, for each pair, the number of positions along ``axis`` that precede the padding."""
    if "height" in dataset.coords:
        lengths = dataset[coordinate]
        padded_length = lengths.attrs.get("padded_to", dataset.sizes[axis])
        if lengths.min() < padded_length:
            labels = dataset[axis].values
            if not 0 <= labels[0] <= labels[-1] < padded_length:
                raise InputError(
                    f"These pairs are padded to one size, so the coordinate {axis} must be the pixel index. Restore "
                    "its original values."
                )
            return np.searchsorted(labels, lengths.values)
    return np.full(dataset.sizes["pair"], dataset.sizes[axis])


def name_predictions(predictions: Predictions) -> Mapping[str, Method]:
    """Return each method's directory, Dataset or model by name."""
    if isinstance(predictions, Labelled) or callable(predictions):
        return {"model": predictions}
    if isinstance(predictions, str | os.PathLike):
        return name_methods([predictions])
    if not isinstance(predictions, Mapping):
        paths = [] if predictions is None else list(predictions)
        for path in paths:
            _validate_path(path)
        return name_methods(paths)
    methods = {}
    for variant, value in predictions.items():
        for name, seed in name_seeds(str(variant), value).items():
            if not is_in_memory(seed):
                _validate_path(seed)
            if name in methods:
                raise InputError(f"Two methods are named '{name}'. Rename one.")
            methods[name] = seed
    return methods


def is_in_memory(method: object) -> bool:
    """Return whether ``method`` is a Dataset or a model, and not a path."""
    return isinstance(method, Labelled) or callable(method)


def name_seeds(name: str, value: Any) -> dict[str, Any]:
    """Return the items of a list as the seeds of the variant ``name``, and any other value as one method."""
    if not isinstance(value, list | tuple):
        return {name: value}
    if not value:
        raise InputError(f"The list of {name}'s seeds is empty. Pass one directory per seed.")
    return {f"{name}/{number}": seed for number, seed in enumerate(value, start=1)}


def _validate_path(value: object) -> None:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"Expected the path of one method's predictions, but got a {type(value).__name__}. Pass a directory, or a "
            "dict of directories, Datasets or models by name. For plain arrays, use a Scorer."
        )
