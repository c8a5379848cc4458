"""Read and validate a study file. docs/studies.md describes the format."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from ruamel.yaml import YAML, SafeConstructor

from flowkit.datasets.applicability import reset_option
from flowkit.datasets.manifest import Manifest, is_manifest_path, list_benchmarks, load_manifest, normalize_trained_on
from flowkit.datasets.selection import name_seeds
from flowkit.errors import InputError, make_unknown_error
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.text import read_text, read_yaml
from flowkit.options import (
    MAP_OPTIONS,
    RUN_OPTIONS,
    ModelOptions,
    PredictionOptions,
    RunOptions,
    get_changed_fields,
    inherit_options,
    parse_run_options,
    parse_struct,
)
from flowkit.reporting.main_table import read_published, validate_column_names

FORMAT_VERSION = 1
OVERVIEW = "index.html"
STUDY_COPY = "study.copy.yml"
_RESERVED_NAMES = ("tables", "figures", "samples", OVERVIEW, "overview.ipynb", STUDY_COPY)


class _Document(Struct):
    """The schema of a study file's top level."""

    benchmarks: dict[str, Any]
    methods: dict[str, Any]
    format: int = FORMAT_VERSION
    title: str = ""
    options: dict[str, Any] = {}
    published: list[Any] | str = []
    table: dict[str, Any] = {}


class _GatedOptions(RunOptions, frozen=True):
    fail_if_worse_than: str = ""
    tolerance: str = ""


class _OptionsSection(_GatedOptions, frozen=True):
    force: bool = False
    pictures: bool = True


class _BenchmarkSection(_GatedOptions, frozen=True):
    benchmark: str = ""
    data: str = ""
    model: dict[str, Any] = msgspec.field(default_factory=dict)


class _MethodSection(PredictionOptions, frozen=True):
    predictions: dict[str, Any] = msgspec.field(default_factory=dict)
    model: dict[str, Any] = msgspec.field(default_factory=dict)


class _TableSection(Struct, omit_defaults=True):
    """The keywords of `benchmark_table` that a study can set."""

    columns: list[Any] | str | None = None
    groups: dict[str, tuple[str, ...]] = {}
    digits: int | dict[str, int] | None = None
    title: str = ""
    label: str = ""


class Entry(NamedTuple):
    """One benchmark of a study, as the arguments of `evaluate`."""

    manifest: Manifest
    benchmark: str
    root: str
    predictions: dict[str, str]
    keywords: dict[str, Any]
    """The validated options. Each prediction option is a dict by method name."""
    model_defaults: dict[str, Any]
    """The unvalidated options for every model that runs on this benchmark."""
    model_directory: str
    """The directory below which each model's predictions are saved."""
    models: dict[str, ModelOptions]
    """The methods whose ``predictions`` the study computes."""
    reference: str
    """The results file of the regression gate; empty if there is none."""
    tolerance: str
    skip_notes: list[str]
    """A note on each option that cannot apply to this benchmark, and was removed."""

    def has_option(self, option: str, value: object) -> bool:
        """Return whether the run, or any of its methods, sets ``option`` to ``value``, or has it in ``metrics``."""
        if option == "metrics":
            return value in self.keywords.get(option, ())
        if option in RUN_OPTIONS:
            return self.keywords.get(option) == value
        return value in self.keywords.get(option, {}).values()

    def remove_option(self, option: str, value: Any) -> None:
        """Reset ``option`` wherever it is ``value``, or remove that value from ``metrics``."""
        if option == "metrics":
            self.keywords[option] = tuple(token for token in self.keywords[option] if token != value)
            return
        if option in RUN_OPTIONS:
            del self.keywords[option]
            return
        default = getattr(reset_option(PredictionOptions(**{option: value}), option), option)
        self.keywords[option] |= {name: default for name, other in self.keywords[option].items() if other == value}


class Study(NamedTuple):
    """A validated study."""

    title: str
    entries: dict[str, Entry]
    options: RunOptions
    """The options for all benchmarks."""
    table: dict[str, Any]
    """The keywords of `benchmark_table`."""
    force: bool
    pictures: bool


def read_study(path: AnyPath, out: AnyPath = ".") -> Study:
    """Read and validate the study file ``path`` for the output directory ``out``, without reading any dataset."""
    path = expand_path(path)
    document = parse_struct(_Document, read_yaml(path), f"{path}: ")
    if document.format > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {document.format}, and this flowkit reads up to {FORMAT_VERSION}. Upgrade flowkit."
        )
    if not document.benchmarks:
        raise InputError(f"{path} names no benchmark. Add one under 'benchmarks', with its 'data'.")
    output_options = parse_struct(_OptionsSection, document.options, f"{path}, options: ")
    document.options.pop("force", None)
    document.options.pop("pictures", None)

    entries = {name: _read_benchmark(path, name, document, out) for name in document.benchmarks}
    for name, section in document.methods.items():
        _add_method(path, name, section, entries)
    for name, entry in entries.items():
        if not entry.predictions:
            raise InputError(f"{path}: no method has predictions for {name}. Add some, or remove the benchmark.")

    table = {}
    if document.published or document.table:
        verbatim = _read_yaml_with_digits(path)
        table = msgspec.to_builtins(parse_struct(_TableSection, verbatim.get("table") or {}, f"{path}, table: "))
        validate_column_names(table.get("columns"), entries, f"{path}, table: ")
        published = verbatim.get("published") or []
        if isinstance(published, str):
            published = _resolve_path(path, published)
        table["published"] = msgspec.to_builtins(read_published(published, f"{path}, "))
    return Study(
        document.title or path.stem,
        entries,
        parse_run_options(document.options),
        table,
        output_options.force,
        output_options.pictures,
    )


def _read_yaml_with_digits(path: Path) -> Any:
    """Read a valid YAML file with each float as its text, so that 5.10 keeps its digits."""
    parser = YAML(typ="safe", pure=True)
    as_text = {"tag:yaml.org,2002:float": SafeConstructor.construct_scalar}
    parser.constructor.yaml_constructors = SafeConstructor.yaml_constructors | as_text
    return parser.load(read_text(path))


def _read_benchmark(path: Path, name: str, document: _Document, out: AnyPath) -> Entry:
    """Return the entry for one section under 'benchmarks', without methods."""
    prefix = f"{path}, benchmark {name}: "
    # Names that differ only in case collide on some file systems.
    is_duplicate = any(other != name and other.casefold() == name.casefold() for other in document.benchmarks)
    if not re.fullmatch(r"\w[\w .+-]*", name) or name.lower() in _RESERVED_NAMES or is_duplicate:
        raise InputError(
            f"{prefix}That name cannot be its report's directory. Choose a unique name of letters, digits and dashes."
        )

    section = document.benchmarks[name]
    if not isinstance(section, dict):
        section = {"data": section}
    keywords = get_changed_fields(parse_struct(_BenchmarkSection, document.options | section, prefix))
    if "data" not in keywords:
        raise InputError(f"{prefix}The key 'data' is missing. Set it to the dataset's directory.")
    root = _resolve_path(path, keywords.pop("data"))
    benchmark = keywords.pop("benchmark", name)
    if is_manifest_path(benchmark):
        benchmark = _resolve_path(path, benchmark)
    model_defaults = keywords.pop("model", {})
    subdirectory = f"predictions-{_to_directory_name(keywords['split'])}" if "split" in keywords else "predictions"
    model_directory = os.path.join(out, name, subdirectory)
    reference = _resolve_path(path, keywords.pop("fail_if_worse_than")) if "fail_if_worse_than" in keywords else ""
    tolerance = keywords.pop("tolerance", "0%")
    try:
        manifest = load_manifest(benchmark)
        return Entry(
            manifest, benchmark, root, {}, keywords, model_defaults, model_directory, {}, reference, tolerance, []
        )
    except InputError as error:
        advice = "" if "benchmark" in section else " To use a custom name, add 'benchmark'."
        raise InputError(f"{prefix}{error}{advice}") from None


def _add_method(path: Path, name: str, section: Any, entries: Mapping[str, Entry]) -> None:
    """Add the predictions and the models in one section under 'methods' to ``entries``."""
    method = parse_struct(_MethodSection, section, f"{path}, method {name}: ")
    if not (method.predictions or method.model):
        raise InputError(f"{path}, method {name}: expected the key 'predictions' or 'model'. Add one.")
    shared = {key: value for key, value in section.items() if key not in ("predictions", "model")}
    defaults: dict[str, Any] = {benchmark: {} for benchmark in entries if method.model}
    for benchmark, prediction in (defaults | method.predictions).items():
        try:
            if benchmark not in entries:
                raise make_unknown_error("benchmark", benchmark, entries)
            entry = entries[benchmark]
            seeds = {
                seed: settings if isinstance(settings, dict) else {"path": settings}
                for seed, settings in name_seeds(name, _expand_model(prediction, entry, method.model)).items()
            }
            for seed, settings in inherit_options(name, shared, seeds).items():
                settings["trained_on"] = _resolve_trained_on(settings["trained_on"], entries, benchmark)
                model = _parse_model(path, settings) if "model" in settings else None
                _add_prediction(path, seed, parse_struct(PredictionOptions, settings), entry, model)
        except InputError as error:
            raise InputError(f"{path}, method {name} on {benchmark}: {error}") from None


def _expand_model(prediction: Any, entry: Entry, method_model: dict[str, Any]) -> Any:
    """Complete the ``model`` in one benchmark's ``prediction``. A list of checkpoints or of arguments gives seeds."""
    if not isinstance(prediction, dict) or "path" in prediction or not (method_model or prediction.get("model")):
        return prediction
    layers = [entry.model_defaults, method_model, parse_struct(_MethodSection, prediction).model]
    model = {key: value for layer in layers for key, value in layer.items()}
    lists = {key: model[key] for key in ("checkpoint", "arguments") if isinstance(model.get(key), list)}

    def merge_seed(seed: dict[str, Any]) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for layer in (*layers, seed):
            if not isinstance(layer.get("arguments"), list):
                arguments |= parse_struct(ModelOptions, {"arguments": layer.get("arguments")}).arguments
        return prediction | {"model": model | seed | {"arguments": arguments}}

    if not lists:
        return merge_seed({})
    if len(set(map(len, lists.values()))) > 1:
        raise InputError("The lists 'checkpoint' and 'arguments' differ in length. Write one item for each seed.")
    seeds = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    return list(map(merge_seed, seeds))


def _parse_model(path: Path, settings: dict[str, Any]) -> ModelOptions:
    """Remove the model from one prediction's ``settings``, and return it with paths relative to the study ``path``."""
    values = settings.pop("model")
    if isinstance(values, dict):
        values = {option: settings.pop(option) for option in settings.keys() & {"uncertainty_kind", "fit"}} | values
    model = parse_struct(ModelOptions, values, "model: ")
    if not model.entry_point or "path" in settings:
        raise InputError("A model needs an 'entry_point', such as model.py:estimate_flow, and has no 'path'.")
    is_file = re.search(r"\.py:|\.onnx$", model.entry_point, re.IGNORECASE)
    return msgspec.structs.replace(
        model,
        entry_point=_resolve_path(path, model.entry_point) if is_file else model.entry_point,
        checkpoint=model.checkpoint and _resolve_path(path, model.checkpoint),
    )


def _to_directory_name(name: str) -> str:
    """Return ``name`` with a dash for each character that a file system may reject."""
    return re.sub(r"[^\w+-]", "-", name)


def _add_prediction(path: Path, name: str, method: PredictionOptions, entry: Entry, model: ModelOptions | None) -> None:
    """Add one method or seed to ``entry``, with its paths resolved against the study's ``path``."""
    if name in entry.predictions:
        raise InputError(f"Two methods are called {name}. Rename one.")
    if not (method.path or model):
        raise InputError("The key 'path' is missing. Set it to the directory of the predictions.")
    fields = get_changed_fields(method)
    if model:
        directory = os.path.join(entry.model_directory, _to_directory_name(name))
        if directory.casefold() in map(str.casefold, entry.predictions.values()):
            raise InputError(f"Another method's predictions are saved in {directory} too. Rename one method.")
        entry.models[name] = model
        entry.predictions[name] = directory
    else:
        entry.predictions[name] = _resolve_path(path, fields.pop("path"))
    for option, value in fields.items():
        if option == "ensemble":
            value = [_resolve_path(path, member) for member in value]
        elif option in MAP_OPTIONS:
            value = _resolve_path(path, value)
        entry.keywords.setdefault(option, {})[name] = value


def _resolve_trained_on(datasets: list[str], entries: Mapping[str, Entry], benchmark: str) -> list[str]:
    """Validate ``datasets`` for the entry ``benchmark``, and replace the study's aliases with BENCHMARK/SPLIT."""
    resolved: list[str] = []
    for dataset in datasets:
        name, _, split = dataset.partition("/")
        if name in entries and name not in list_benchmarks():
            entry = entries[name]
            dataset = f"{entry.manifest.name}/{split or entry.manifest.resolve_split_name(entry.keywords.get('split'))}"
        method = normalize_trained_on(
            PredictionOptions(trained_on=(dataset,)), [entry.manifest for entry in entries.values()]
        )
        # `evaluate` knows only its own manifest, and may reject another entry's as a misspelling. It marks no score.
        with suppress(InputError):
            resolved += normalize_trained_on(method, [entries[benchmark].manifest]).trained_on
    return resolved


def _resolve_path(study_path: Path, path: str) -> str:
    """Return ``path`` relative to the study's directory. A leading ~ is not expanded, since results store it."""
    return path if path.startswith("~") else os.fspath(study_path.parent / path)
