"""`evaluate`, through which the command line, studies and notebooks score saved predictions."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import Any

import xarray as xr

from flowkit.datasets.applicability import InapplicableOptionError
from flowkit.datasets.manifest import load_manifest, normalize_trained_on
from flowkit.datasets.selection import (
    Labelled,
    Predictions,
    Selection,
    create_dataset_source,
    is_in_memory,
    name_predictions,
    name_seeds,
    validate_not_cropped,
)
from flowkit.datasets.sources import Source, iter_input_files, locate_predictions
from flowkit.errors import InputError
from flowkit.evaluation.executor import DaskClient
from flowkit.evaluation.run import score_methods
from flowkit.io.files import AnyPath
from flowkit.metrics.alignment import MaskFunction
from flowkit.metrics.custom import Metrics, parse_metrics, parse_regions
from flowkit.models.streaming import create_model_source
from flowkit.options import (
    DEFAULT_EPS,
    UNNAMED_ENSEMBLE,
    Comparison,
    Encoding,
    Fit,
    Only,
    PadMode,
    PerMethod,
    PredictionOptions,
    ProgramName,
    RepairStep,
    UncertaintyKind,
    Units,
    VectorsAt,
    YAxis,
    get_changed_fields,
    parse_model_options,
    parse_prediction_options,
    parse_run_options,
    with_options,
)


@with_options()
def evaluate(
    benchmark: AnyPath,
    root: AnyPath | Labelled,
    predictions: Predictions = (),
    *,
    split: str | None = None,
    only: Only | None = None,
    truth_encoding: Encoding | None = None,
    convention: str = "standard",
    metrics: Metrics = (),
    regions: Mapping[str, MaskFunction] | None = None,
    boundaries: bool = False,
    textureless: bool = False,
    eps: float = DEFAULT_EPS,
    compare: Comparison = "centres",
    window: int = 0,
    baseline: str | None = None,
    allow_missing: bool = False,
    keep_going: bool = False,
    hash: bool = False,
    uncertainty: PerMethod[AnyPath] = None,
    uncertainty_kind: PerMethod[UncertaintyKind] = None,
    ensemble: PerMethod[Sequence[AnyPath]] = None,
    occlusion: PerMethod[AnyPath] = None,
    backward: PerMethod[AnyPath] = None,
    encoding: PerMethod[Encoding] = None,
    fit: PerMethod[Fit] = None,
    ran_at: PerMethod[tuple[int, int]] = None,
    y_axis: PerMethod[YAxis] = None,
    units: PerMethod[Units] = None,
    pixel_size: PerMethod[str] = None,
    time_step: PerMethod[str] = None,
    origin: PerMethod[str] = None,
    program: PerMethod[ProgramName] = None,
    vectors_at: PerMethod[VectorsAt] = None,
    repair: PerMethod[RepairStep | Sequence[RepairStep]] = None,
    scale: PerMethod[float | tuple[float, float]] = None,
    frame_offset: PerMethod[int] = None,
    trained_on: PerMethod[str | Sequence[str]] = None,
    variant: PerMethod[str] = None,
    size: tuple[int, int] | None = None,
    pad_to: int | None = None,
    pad_mode: PadMode | None = None,
    batch_size: int | None = None,
    before: int = 0,
    after: int = 0,
    with_backward: bool = False,
    with_uncertainty: bool = False,
    workers: int | None = None,
    executor: Executor | DaskClient | None = None,
) -> xr.Dataset:
    """Score predictions, and return each pair's sums for `scores`, `check` and `report`.

    The options from ``uncertainty`` to ``variant`` describe a prediction. Each takes one value for all methods,
    or a dict by their names. Those from ``size`` to ``with_uncertainty`` apply to every model, as in `predict`.

    Parameters
    ----------
    benchmark
        The benchmark's name, or the path of a manifest.
    root
        The dataset's directory, or a Dataset from `open_dataset`. It may be lazy or in memory, complete or a subset.
    predictions
        A directory, a Dataset from `open_predictions`, a callable model as `predict` takes it, or a dict of these by
        method name. A model's outputs are not saved. A list in that dict holds one variant's seeds, which are called
        ``NAME/1``, ``NAME/2`` and so on.
    metrics
        Additional metrics, such as ``"aae"`` or ``"nll"``; a metric in one region, such as ``"ause/occ"``; or custom
        functions, each from a pair's prediction and ground truth to a value for each pixel.
    regions
        Custom regions: a dict of functions by name. Each takes any of ``image1``, ``image2`` and ``ground_truth``,
        and returns the pair's H×W boolean mask.
    ensemble
        Directories of flow whose mean is the prediction, and whose variance is its uncertainty. An ensemble is a
        separate method. If it has the name of one of the ``predictions``, that directory is a member too.
    workers
        The number of pairs to score in parallel; by default one for each core.
    executor
        An executor or a Dask client to score on, instead of flowkit's workers.
    """
    arguments = locals()
    methods = parse_methods(benchmark, predictions, arguments)
    in_memory = {name: value for name, value in name_predictions(predictions).items() if is_in_memory(value)}
    model_options = parse_model_options(arguments | {"fit": None, "uncertainty_kind": None})
    if not any(map(callable, in_memory.values())):
        for option, value in get_changed_fields(model_options).items():
            raise InapplicableOptionError(option, value, "it is for running a model, and no prediction is a callable")
    elif executor:
        raise InputError("`executor=` cannot apply: a model runs in the calling thread. Remove the option.")
    metric_names, custom_metrics = parse_metrics(metrics)
    options = parse_run_options(arguments | {"metrics": metric_names})
    with ExitStack() as stack:

        def create_source(name: str, selection: Selection) -> Source:
            method = methods[name]
            value = in_memory.get(name)
            if isinstance(value, Labelled):
                return create_dataset_source(value, method, selection.index, root)
            if callable(value):
                return create_model_source(value, method, model_options, selection, stack)
            validate_not_cropped(root)
            return locate_predictions(selection.searched_index, method)

        return score_methods(
            benchmark, root, methods, options, create_source, workers, executor, custom_metrics, parse_regions(regions)
        )


def iter_inputs(
    benchmark: AnyPath, root: AnyPath, predictions: Predictions, keywords: Mapping[str, Any]
) -> Iterator[AnyPath]:
    """Return a lazy iterator over the files that `evaluate` would read with these arguments."""
    methods = parse_methods(benchmark, predictions, keywords)
    return iter_input_files(benchmark, root, methods.values(), keywords.get("split"))


def parse_methods(
    benchmark: AnyPath, predictions: Predictions, keywords: Mapping[str, Any]
) -> dict[str, PredictionOptions]:
    """Return the validated options of each method, seed and ensemble, from the arguments of `evaluate`."""
    paths = {name: "" if is_in_memory(source) else source for name, source in name_predictions(predictions).items()}
    seeds = {}
    if isinstance(predictions, Mapping):
        seeds = {
            str(name): name_seeds(str(name), value)
            for name, value in predictions.items()
            if isinstance(value, list | tuple)
        }

    ensembles = keywords.get("ensemble")
    if not isinstance(ensembles, Mapping):
        ensembles = {} if ensembles is None else {UNNAMED_ENSEMBLE: ensembles}
    for name, members in ensembles.items():
        if not members or any(isinstance(member, Labelled) for member in members):
            raise InputError(
                f"The ensemble {name} must be a list of directories. For arrays or Datasets, use flowkit.ensemble."
            )
        if name in seeds:
            raise InputError(f"An ensemble and a list of seeds are both called '{name}'. Rename one.")
        paths.setdefault(name, "")

    methods = parse_prediction_options(paths, {**keywords, "ensemble": ensembles}, seeds)
    manifests = [load_manifest(benchmark)] if keywords.get("trained_on") else []
    return {name: normalize_trained_on(method, manifests) for name, method in methods.items()}
