"""Build the results Dataset from a run's statistics, options and provenance."""

import functools
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import cv2
import imagecodecs
import numba
import numpy as np
import xarray as xr
from xxhash import xxh3_64

from flowkit import __version__
from flowkit.datasets.manifest import has_convention_masks
from flowkit.datasets.model_record import ModelRecord
from flowkit.datasets.pairs import to_label_array
from flowkit.datasets.selection import Selection
from flowkit.evaluation.plan import Plan
from flowkit.io.files import AnyPath, redact_paths, to_portable_path
from flowkit.options import Encoding, PredictionOptions
from flowkit.protocols import CONVENTION_GROUND_TRUTH
from flowkit.results.schema import MethodMetadata, RunAttributes, to_json, to_results


@functools.cache
def get_build_id() -> str:
    """Return flowkit's version and a hash of its source, since different commits can have the same version."""
    digest = xxh3_64()
    paths = Path(__file__).parents[1].glob("**/*.py")
    modules = [path for path in paths if path.stem.isidentifier()]  # excludes editors' backup and lock files
    for source in sorted(path.read_text("utf-8") for path in modules):
        digest.update(source.encode())
    return f"{__version__} (source {digest.hexdigest()[:8]})"


def get_versions() -> str:
    """Return the names and versions of the packages that affect the scores."""

    return (
        f"flowkit {__version__}, python {platform.python_version()}, numpy {np.__version__}, "
        f"numba {numba.__version__}, opencv {cv2.__version__}, imagecodecs {imagecodecs.__version__}"
    )


def build_results(
    variables: Mapping[str, np.ndarray],
    benchmark: AnyPath,
    selection: Selection,
    plan: Plan,
    methods: Mapping[str, PredictionOptions],
    window_methods: Sequence[str],
    problems: Mapping[str, str],
    models: Mapping[str, ModelRecord] = {},
) -> xr.Dataset:
    """Build the results Dataset. The methods with ``problems`` have no rows in ``variables``."""
    metrics = list(plan.metrics)
    if "yield" not in metrics and (variables["predicted"] < variables["offered"]).any():
        metrics.append("yield")

    by_method = {}
    definitions = plan.custom_definitions
    for name in sorted(methods, key=problems.__contains__):
        options = methods[name]
        method_metrics = [metric for metric in metrics if plan.get_metric(metric).applies_to(options)]
        by_method[name] = MethodMetadata(
            options=options,
            data=selection.root,
            metrics="" if name in problems else " ".join(method_metrics),
            own_metrics={
                key: value for key, value in definitions.items() if key in method_metrics or key not in metrics
            },
            points="windows" if name in window_methods else "pixels",
            shared_with=len(window_methods) if plan.shares_points else 0,
            is_baseline=plan.options.baseline in (name, options.variant or name),
            problem=redact_paths(problems.get(name, "")),
            model=to_json(models[name].summarize()) if name in models else "",
        )

    pairs = selection.index.pairs
    labels = {name: to_label_array(name, values) for name, values in pairs.labels.items()}
    axes = {"region": [region.name for region in plan.regions], "mci_region": plan.mci_regions}
    results = to_results(variables, by_method, pairs.ids, labels, axes, _build_attributes(benchmark, selection, plan))
    if plan.uses_first_vector or has_convention_masks(selection.index.manifest.name, plan.options.convention):
        long_name = "1 if the pair was scored with the convention's ground truth instead of the standard one"
        results[CONVENTION_GROUND_TRUTH] = xr.ones_like(results["rules_hash"]).assign_attrs(long_name=long_name)
    return results


def get_ground_truth_encoding(selection: Selection) -> Encoding | None:
    """Return the encoding that the ground truth is read with, if it is in 16-bit PNGs."""
    reader = selection.index.reader
    return cast(Encoding, reader.rules.encoding) if reader.has_png_ground_truth else None


def _build_attributes(benchmark: AnyPath, selection: Selection, plan: Plan) -> RunAttributes:
    full_index = selection.full_index
    manifest = selection.index.manifest
    labels = selection.index.pairs.labels
    split = manifest.get_split(full_index.split)

    subset_label = manifest.apart if manifest.apart in labels else ""
    subset_values = list(manifest.values.get(manifest.apart, ()))
    sequence_label = manifest.sequence if manifest.sequence in labels else ""
    breakdown_labels = [label for label in manifest.breakdown if label in labels]
    if not (manifest.breakdown or manifest.files or manifest.listed):  # the user defined the labels
        breakdown_labels = [label for label in labels if label != sequence_label]
    label_counts = {label: len(set(values)) for label, values in full_index.pairs.labels.items()}
    return RunAttributes(
        benchmark=manifest.name,
        split=full_index.split,
        manifest=to_portable_path(benchmark),
        protocol_name=plan.protocol.name,
        protocol_overrides=manifest.scoring,
        convention_name=plan.options.convention,
        stored_options=plan.options,
        dataset_title=manifest.title or manifest.name,
        source=manifest.source,
        versions=get_versions(),
        truth_encoding=get_ground_truth_encoding(selection),
        first_region=plan.regions[0].name if plan.regions else "",
        omissions=plan.left_out,
        is_synthetic=selection.synthetic,
        is_edited=selection.edited,
        is_training_split=split.training,
        listed_pair_count=(split.pairs or 0) // max(len(subset_values), 1),
        is_listed_count_confirmed=split.confirmed,
        present_pair_count=len(full_index) // label_counts.get(subset_label, 1),
        label_counts=label_counts,
        subset_label=subset_label,
        subset_values=subset_values,
        sequence_label=sequence_label,
        balance_label="".join(manifest.reference),
        stored_breakdown_labels=breakdown_labels,
    )
