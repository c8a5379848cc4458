"""Reproduce results, and check them against an earlier run: by their inputs' hashes, or for regressions."""

import hashlib
import itertools
import math
import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from msgspec.structs import replace

from flowkit.datasets.index import Index
from flowkit.datasets.pairs import to_label_array
from flowkit.errors import InputError, format_argument, format_flag, format_list
from flowkit.metrics.registry import ScoreKey
from flowkit.options import RunOptions, get_changed_fields
from flowkit.results.aggregation import Groups, compute_group_scores, compute_variant_score, get_variable
from flowkit.results.metadata import RunMetadata, assign_convention, get_metadata
from flowkit.results.schema import hash_selection
from flowkit.results.scores import summarize
from flowkit.results.storage import validate_same_data
from flowkit.results.validation import Results, as_results

_MAX_LISTED_VALUE_COUNT = 2000
"""The maximum number of values of one label that a command lists."""
_RELATIVE_TOLERANCE = 1e-6
"""Scores that are closer than this differ only by a processor's rounding."""
_LISTED_SEQUENCE_COUNT = 3


def compute_fingerprint(results: xr.Dataset) -> str:
    """Return a hash of all inputs' contents, independent of their names and order; empty if any was not hashed."""
    metadata = get_metadata(results)
    order = results["pair"].values.argsort()
    names = [name for name in ("truth_hash", "frames_hash", "prediction_hash", "occlusion_hash") if name in results]
    digests = []
    for method in metadata.methods:
        if np.isnan(get_variable(results, "prediction_hash", method)).any():
            return metadata.stored_fingerprint if _is_unsliced(metadata) else ""
        values = np.array([get_variable(results, name, method)[order] for name in names])
        digests.append(hashlib.sha256(values[~np.isnan(values)]).digest())
    return f"content:{hashlib.sha256(b''.join(sorted(digests))).hexdigest()[:16]}"


def get_run_options(results: xr.Dataset) -> RunOptions:
    """Return the options that reproduce ``results``, except those that select the pairs."""
    return replace(get_metadata(results).options, only={}, allow_missing=False)


def format_command(results: xr.Dataset, index: Index | None = None) -> str:
    """Return the command line that reproduces the report, or an empty string if there is none.

    With the dataset's ``index``, a slice of the pairs is selected by its labels instead of its ids.
    """
    metadata = get_metadata(results)
    only = _find_selection(metadata, index)
    if only is None:
        return ""
    tokens = ["flowkit", "report", metadata.manifest, "--data", metadata.data_path]
    for name, method in metadata.by_method.items():
        is_from_files = method.data and method.options.path
        if method.own_metrics or not method.can_be_rescored or not (is_from_files or method.problem):
            return ""
        for option, value in get_changed_fields(method.options).items():
            tokens += ["--pred" if option == "path" else format_flag(option), f"{name}={format_argument(value)}"]
    for option, value in get_changed_fields(get_run_options(results)).items():
        tokens.append(format_flag(option))
        if value is not True:
            tokens.append(format_argument(value))
    for label, values in only.items():
        tokens += ["--only", f"{label}={format_argument(values)}"]
    if metadata.options.allow_missing and _is_unsliced(metadata):
        tokens.append("--allow-missing")
    return shlex.join([*tokens, "--out", "report"])


def _find_selection(metadata: RunMetadata, index: Index | None) -> Mapping[str, Sequence[str]] | None:
    """Return a value of the option ``only`` that selects exactly the results' pairs, or None if there is none."""
    if index and not _has_original_labels(metadata, index):
        return None
    if _is_unsliced(metadata):
        return metadata.options.only
    if len(metadata.pairs) == metadata.present_pair_count * metadata.label_counts.get(metadata.subset_label, 1):
        return {}
    only = _find_minimal_labels(index, metadata.pairs) if index else {"id": metadata.pairs}
    if any(len(values) > _MAX_LISTED_VALUE_COUNT or "," in "".join(values) for values in only.values()):
        return None
    return only


def _is_unsliced(metadata: RunMetadata) -> bool:
    """Return whether the results still have exactly the pairs and the methods of their run."""
    return hash_selection(metadata.pairs, metadata.get_method_values("path").values()) == metadata.selection_hash


def _has_original_labels(metadata: RunMetadata, index: Index) -> bool:
    """Return whether the pairs still have the ids and the labels that they have in ``index``."""
    if not index.rows.keys() >= set(metadata.pairs):
        return False
    rows = [index.rows[pair] for pair in metadata.pairs]
    return all(
        (to_label_array(label, values)[rows].astype(str) == metadata.get_label_values(label).astype(str)).all()
        for label, values in index.pairs.labels.items()
        if metadata.has_label(label)
    )


def _find_minimal_labels(index: Index, pairs: list[str]) -> dict[str, list[str]]:
    """Return the values of the fewest labels that select exactly ``pairs``, or else the ids."""
    selected = index.take([index.rows[pair] for pair in pairs])
    labels = {label: list(dict.fromkeys(map(str, values))) for label, values in selected.pairs.labels.items()}
    if len(index.select_pairs(labels)) != len(pairs):
        return {"id": pairs}
    for label in sorted(labels, key=lambda label: -len(labels[label])):
        remaining = {other: values for other, values in labels.items() if other != label}
        if len(index.select_pairs(remaining)) == len(pairs):
            labels = remaining
    return labels


def verify(results: Results, earlier: Results) -> list[str]:
    """Return a description of each file and each score that differs from an earlier run.

    Parameters
    ----------
    results, earlier
        Results Datasets, or the paths of results files. Both must have been scored with ``hash=True``.
    """
    current = as_results(results)
    previous = as_results(earlier)
    if "sha256" not in current or "sha256" not in previous:
        raise InputError("Verification needs the input hashes of both runs. Score again with `hash=True`.")

    changes = []
    new_files = _get_file_hashes(current)
    old_files = _get_file_hashes(previous)
    for name in sorted(new_files | old_files):
        if name not in old_files:
            changes.append(f"{name} is new")
        elif name not in new_files:
            changes.append(f"{name} is gone")
        elif new_files[name] != old_files[name]:
            changes.append(f"{name} changed")

    metrics = get_metadata(previous).get_metrics()  # a later release may compute more
    new_scores = _compute_named_scores(current, metrics)
    old_scores = _compute_named_scores(previous, metrics)
    for name in old_scores | new_scores:
        old = old_scores.get(name, math.nan)
        new = new_scores.get(name, math.nan)
        if not np.isclose(old, new, rtol=_RELATIVE_TOLERANCE, atol=1e-12, equal_nan=True):
            changes.append(f"{name} was {old:.8g} and is {new:.8g}")
    return changes


def _get_file_hashes(results: xr.Dataset) -> dict[str, str]:
    """Return each file's SHA-256, by its name, which is prefixed with the dataset or the method."""
    hashes = {}
    for method in get_metadata(results).methods:
        prefixes = {"data": "data", "flow": method, "reference": method}
        texts = [text for text in get_variable(results, "sha256", method) if isinstance(text, str) and text]
        for line in "\n".join(texts).splitlines():
            sha256, kind, name = line.split(" ", 2)
            prefix = prefixes.get(kind, f"{method}, {kind}")
            hashes[f"{prefix}: {name}"] = sha256
    return hashes


def _compute_named_scores(results: xr.Dataset, metrics: list[str]) -> dict[str, float]:
    return {
        f"{row.method}: {row.metric} of {row.region} in {row.subset}": row.value
        for row in summarize(results).itertuples()
        if row.metric in metrics
    }


def parse_tolerance(tolerance: str) -> float:
    """Return the percentage ``tolerance``, such as ``"2%"``, as a fraction."""
    if not re.fullmatch(r"\d*\.?\d+ ?%", str(tolerance)):
        raise InputError(f'The tolerance is {tolerance!r}. Pass a percentage with its sign, as in `tolerance="2%"`.')
    return float(tolerance.removesuffix("%")) / 100


def find_regressions(results: Results, reference: Results, tolerance: str = "0%") -> list[str]:
    """Return a description of each headline score that is worse than in ``reference`` by more than ``tolerance``.

    A method is compared with the reference's method of the same name, or else with the only one that remains. Seeds
    are averaged. `InputError` is raised if the reference has other pairs, another ground truth or other rules.

    Parameters
    ----------
    results, reference
        Results Datasets, or the paths of results files. Both are averaged under the convention of ``results``.
    tolerance
        A percentage of the reference's score, such as ``"2%"``.
    """
    max_fraction = parse_tolerance(tolerance) + _RELATIVE_TOLERANCE
    results = as_results(results)
    reference = as_results(reference)
    validate_same_data(results, reference)
    metadata = get_metadata(results)
    reference = assign_convention(reference.sel(pair=metadata.pairs), metadata.convention.name)
    counterparts = _match_variants(metadata, get_metadata(reference))

    regressions = []
    for subset, rows in metadata.subsets.items():
        runs = (results.isel(pair=rows), reference.isel(pair=rows))
        for variants, key in itertools.product(counterparts.items(), metadata.headline):
            metric = metadata.get_metric(key.metric)
            new, old = (compute_variant_score(run, variant, key) for run, variant in zip(runs, variants, strict=True))
            if metric.better and metric.to_sort_key(new) - metric.to_sort_key(old) > max_fraction * abs(old):
                scope = f" on {subset}" if metadata.subset_label else ""
                regressions.append(
                    f"{variants[0]}: {metric.format_heading(key.region)}{scope} was {old:.5g} and is {new:.5g}. "
                    f"Largest losses: {_format_largest_losses(runs, variants, key)}."
                )
    return regressions


def _match_variants(metadata: RunMetadata, reference: RunMetadata) -> dict[str, str]:
    """Return the variant of ``reference`` that each variant of ``metadata`` is compared with."""
    for name, problem in metadata.problems.items():
        raise InputError(f"{name} could not be scored, so it cannot be compared with the reference. {problem}")
    candidates = [name for name in reference.variants if name not in metadata.variants] or list(reference.variants)
    counterparts = {}
    for name in metadata.variants:
        if name not in reference.variants and len(candidates) > 1:
            raise InputError(f"{name} could be compared with any of {format_list(candidates)}. Use one of those names.")
        counterparts[name] = name if name in reference.variants else candidates[0]
    return counterparts


def _format_largest_losses(runs: Sequence[xr.Dataset], variants: Sequence[str], key: ScoreKey) -> str:
    """List the sequences on which the score ``key`` worsened most. The new run and variant come first."""
    metadata = get_metadata(runs[0])
    groups = Groups(runs[0], [metadata.sequence_noun])
    new, old = (
        np.mean([compute_group_scores(run, seed, key, groups).scores for seed in get_metadata(run).variants[name]], 0)
        for run, name in zip(runs, variants, strict=True)
    )
    metric = metadata.get_metric(key.metric)
    gains = metric.to_sort_key(old) - metric.to_sort_key(new)
    indices = [index for index in gains.argsort()[:_LISTED_SEQUENCE_COUNT] if gains[index] < 0]
    return ", ".join(f"{groups.names[index]} ({old[index]:.4g} → {new[index]:.4g})" for index in indices)
