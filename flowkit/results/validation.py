"""Normalize results that a user selected, masked, relabelled or concatenated, and reject those that are invalid."""

import os

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.datasets.ground_truth import PARTS
from flowkit.errors import InputError, format_list
from flowkit.io.files import AnyPath
from flowkit.metrics.statistics import FIXED_AXES, OF_FIRST, get_statistic
from flowkit.protocols import CONVENTION_GROUND_TRUTH, SHARED
from flowkit.results.metadata import RunMetadata, get_metadata
from flowkit.results.migrations import load_results, migrate_results
from flowkit.results.schema import ESTIMATOR, METHOD_COORDINATES, hash_rules

Results = xr.Dataset | AnyPath
"""A results Dataset, or the path of a results file."""

_REQUIRED_VARIABLES = (ESTIMATOR, "pair", "rules_hash", "truth_hash", "prediction_hash", "upsampled")


def as_results(results: Results, *, any_regions: bool = False) -> xr.Dataset:
    """Return a new, valid Dataset with every method on every pair.

    ``results`` is a Dataset of any format version, possibly sliced or concatenated, or the path of a results file.
    Unless ``any_regions`` is true, it must have the regions that rank the methods.
    """
    if isinstance(results, str | os.PathLike):
        dataset = load_results(results)
    elif isinstance(results, xr.Dataset):
        dataset = migrate_results(results.copy(), "This Dataset")
    else:
        raise InputError(
            f"results must be a Dataset or a path, not a {type(results).__name__}. Pass the return value of evaluate."
        )

    _require_variables(dataset, [*_REQUIRED_VARIABLES, *METHOD_COORDINATES.values()])
    _normalize_indexes(dataset)
    _restore_axes(dataset)
    dataset = _drop_masked(dataset)
    _flatten_coordinates(dataset)
    _validate_statistics(dataset)
    dataset = _select_common_regions(dataset)
    metadata = get_metadata(dataset)
    _validate_same_ground_truth(metadata)
    if not any_regions:
        _require_ranking_regions(metadata)
    return dataset


def _require_variables(dataset: xr.Dataset, names: list[str]) -> None:
    """Raise `InputError` if ``dataset`` lacks any of the variables or coordinates ``names``."""
    missing = [name for name in dict.fromkeys(names) if name not in dataset.variables]
    if missing:
        raise InputError(
            f"These results lack {format_list(missing, 4)}. Keep all of their variables and coordinates, "
            "and do not sum them. Pass drop=True to a sel that takes a condition from one method."
        )


def _normalize_indexes(dataset: xr.Dataset) -> None:
    """Convert the axes' labels to one-dimensional arrays of unique strings, in place."""
    for axis in filter(dataset.variables.__contains__, (ESTIMATOR, "pair", "region", "mci_region")):
        labels = dataset.variables[axis]
        if labels.dims not in ((), (axis,)) or isinstance(dataset.indexes.get(axis), pd.MultiIndex):
            raise InputError(
                f"The coordinate {axis} must be a one-dimensional index. Undo the call to stack or swap_dims."
            )
        if not labels.size:
            raise InputError(f"The axis {axis} of these results is empty. Select at least one.")
        if not labels.dims or not isinstance(labels.values[0], str):
            dataset.coords[axis] = labels.values.ravel().astype(str)
        index = dataset.get_index(axis)
        if not index.is_unique:
            raise InputError(
                f"These results have the {axis} '{index[index.duplicated()][0]}' twice. Keep one, or rename one with "
                "assign_coords."
            )
    for axis, expected in FIXED_AXES.items():
        if not np.array_equal(dataset.variables.get(axis, expected), expected):
            raise InputError(f"These results were sliced along {axis}. Select methods, pairs or regions only.")


def _restore_axes(dataset: xr.Dataset) -> None:
    """Restore the axes that a scalar selection removed, and the order of all axes, in place."""
    for name in list(dataset.data_vars):
        variable = dataset.variables[name]
        statistic = get_statistic("rules_hash" if name == CONVENTION_GROUND_TRUTH else str(name))
        axes = (ESTIMATOR, "pair", *statistic.dims) if statistic else variable.dims
        if variable.dims == axes:
            continue
        if any(axis not in axes or dataset.sizes.get(axis) != 1 for axis in set(axes) ^ set(variable.dims)):
            raise InputError(
                f"In these results {name} has the axes {list(variable.dims)}, not {list(axes)}. Select with sel or "
                "isel, or with a condition on methods or pairs alone, and do not modify the sums."
            )
        dataset[name] = variable.set_dims(axes)


def _drop_masked(dataset: xr.Dataset) -> xr.Dataset:
    """Drop the methods and the pairs that ``where`` masked."""
    rules = dataset["rules_hash"]
    is_present = rules.notnull().values
    if (rules.values[is_present] != hash_rules(dataset.attrs)).any():
        raise InputError(
            "Parts of these results were scored on another benchmark or split, or under other rules, or their sums "
            "were changed. Join results with flowkit.merge, which names the difference, and mask them with NaN only."
        )
    if is_present.all():
        return dataset
    if not is_present.any():
        raise InputError("All values of these results are masked. Select at least one method and one pair.")

    dataset = dataset.isel({ESTIMATOR: is_present.any(axis=1), "pair": is_present.any(axis=0)})
    for is_missing in dataset["rules_hash"].isnull():
        if is_missing.any():
            raise InputError(
                "The methods do not have the same pairs, so they cannot be compared: "
                f"{is_missing[ESTIMATOR].item()} lacks {format_list(dataset['pair'].values[is_missing].tolist(), 5)}. "
                "Score those too, or select the pairs that all methods have."
            )
    return dataset


def _flatten_coordinates(dataset: xr.Dataset) -> None:
    """Put each coordinate back on one axis, in place. A selection makes it scalar, and a concatenation 2-D."""
    sizes = dataset.variables["rules_hash"].sizes
    for name in list(dataset.coords):
        coordinate = dataset.variables[name]
        axis = ESTIMATOR if name in METHOD_COORDINATES.values() else "pair"
        if name == "variant" and coordinate.dims == (ESTIMATOR,):  # the user's assignment of seeds to variants
            dataset.coords["method_variant"] = coordinate.astype(str)
            del dataset[name]
        elif coordinate.dims != (axis,) and set(coordinate.dims) <= sizes.keys():
            values = coordinate.set_dims(sizes).values
            if axis == ESTIMATOR:
                dataset.coords[name] = (axis, [_reduce_method_values(str(name), row) for row in values])
            elif coordinate.dims != (ESTIMATOR,) and (values == values[0]).all():
                dataset.coords[name] = (axis, values[0].tolist())


def _reduce_method_values(name: str, pair_values: np.ndarray) -> object:
    """Return one value of the coordinate ``name`` for a method whose pairs may come from several runs."""
    values = list(dict.fromkeys(pair_values.tolist()))
    if len(values) == 1:
        return values[0]
    if name in ("method_data", "method_path", "method_uncertainty", "method_model"):
        return ""
    if name == "method_metrics":  # every pair has a yield, but only a run with holes lists it
        common = set.intersection(*(set(value.split()) for value in values)) | {"yield"}
        return " ".join(metric for metric in dict.fromkeys(" ".join(values).split()) if metric in common)
    if name == "method_is_baseline":
        return True
    raise InputError(
        f"A method has {name}={values[0]!r} on some pairs and {values[1]!r} on others. "
        "Score all of its pairs with the same options."
    )


def _validate_statistics(dataset: xr.Dataset) -> None:
    """Raise `InputError` if a statistic or label that the scores need is missing, or has several definitions."""
    metadata = get_metadata(dataset)
    if not metadata.methods:
        raise InputError("None of these methods could be scored. Select one whose method_problem is empty.")
    required = [name for metric in metadata.get_metrics() for name in metadata.get_metric(metric).needs]
    if "ause" in required:
        required += ["ause_reversed", "ause_constant", "curve", "oracle_curve"]
    if metadata.first_region:
        required += ["pixels", "motion", *metadata.protocol.for_checks]
        if metadata.protocol.has_subpixel_flow:
            required += [OF_FIRST + name for name in ("pixels", "error", "motion", "outliers", "over1", "accuracy")]
    _require_variables(dataset, required)
    for label in (metadata.subset_label, metadata.sequence_label):
        if label and not metadata.has_label(label):
            raise InputError(f"These results lack the label {label}, which scores depend on. Keep that coordinate.")
    metadata.validate_masks()

    first_values: dict[tuple[str, str], str] = {}
    for method in metadata.by_method.values():
        for name, definition in method.own_metrics.items():
            if any(first_values.setdefault((name, field), value) != value for field, value in definition.items()):
                raise InputError(f"These methods were scored with different functions for {name}. Use one for all.")


def _select_common_regions(dataset: xr.Dataset) -> xr.Dataset:
    """Keep the regions that every method has on every pair. Window methods need the same shared positions."""
    metadata = get_metadata(dataset)
    has_same_positions = False
    if "shared_hash" in dataset:
        hashes = dataset["shared_hash"].values[metadata.is_scored]
        has_same_positions = (hashes == hashes[0]).all()
    is_comparable = has_same_positions or metadata.is_experiment or len(metadata.methods) == 1
    for name, method in metadata.by_method.items():
        if method.points != "pixels" and not is_comparable:
            raise InputError(
                f"{name} has window vectors, which are compared at the points that the methods of one run share. "
                "Score the new methods in one run with all of the window methods, and merge that run."
            )
    if not metadata.regions:
        return dataset

    is_complete = np.isfinite(dataset["pixels"].values.sum(axis=1)[metadata.is_scored]).all(axis=0)
    if "shared_hash" in dataset and not has_same_positions:
        is_complete &= dataset["region"].values != SHARED.name
    regions = sorted(dataset["region"].values[is_complete], key=lambda region: region != metadata.first_region)
    if not regions:
        raise InputError(
            "These results have no region that every method has on every pair. Score all with the same options."
        )
    return dataset if regions == metadata.regions else dataset.sel(region=regions)


def _validate_same_ground_truth(metadata: RunMetadata) -> None:
    """Compare hashes among files and among in-memory arrays, and the ground truth's sums among all methods."""
    if len(metadata.methods) < 2 or metadata.protocol.is_relative:
        return
    variables = metadata.variables
    is_from_files = variables["method_data"].values != ""
    mismatches = [
        _has_mismatch(variables[name].values[metadata.is_scored & is_in_group])
        for name in variables.keys() & {"truth_hash", "frames_hash"}
        for is_in_group in (is_from_files, ~is_from_files)
    ]
    is_at_pixels = metadata.is_scored & [
        method.points == "pixels" and method.options.vectors_at != "midpoint" for method in metadata.by_method.values()
    ]
    for index, region in enumerate(metadata.regions):
        if region not in {SHARED.name, *PARTS, *metadata.protocol.bands}:
            mismatches.append(_has_mismatch(variables["pixels"].values[is_at_pixels, :, index]))
            mismatches.append(_has_mismatch(variables["motion"].values[is_at_pixels, :, index], tolerance=1e-5))
    if any(mismatches):
        raise InputError(
            "These methods were not scored against the same ground truth: its flow, its masks or its frames differ. "
            "Score them on one copy of the data."
        )


def _has_mismatch(values: np.ndarray, tolerance: float = 0) -> bool:
    """Return whether the methods' ``values`` differ on any pair by over the relative ``tolerance``, ignoring NaN."""
    highest = np.fmax.reduce(values, initial=np.nan)
    return (highest - values > tolerance * abs(highest)).any()


def _require_ranking_regions(metadata: RunMetadata) -> None:
    """Raise `InputError` if a selection removed a region that ranks the methods."""
    required = {metadata.first_region, SHARED.name if metadata.shares_points else ""}
    if not required <= {"", *metadata.regions} or metadata.mci_regions[:1] not in ([], ["all"]):
        raise InputError(
            "These results lack a region that ranks the methods. Pass all regions, or select one from fk.scores."
        )
