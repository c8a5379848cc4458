"""Read results files, and migrate older formats. No other module knows about those formats."""

import json
import logging
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from flowkit.datasets.manifest import ProtocolOverrides, has_convention_masks
from flowkit.datasets.pairs import hash_arrays
from flowkit.errors import InputError, format_count, handle_read_errors
from flowkit.io.files import AnyPath, expand_path, to_portable_path
from flowkit.metrics.registry import METRICS
from flowkit.metrics.statistics import FIXED_AXES, MCI_REFERENCES, get_statistic
from flowkit.options import PredictionOptions, RunOptions, get_changed_fields, parse_struct
from flowkit.protocols import CONVENTION_GROUND_TRUTH, SHARED
from flowkit.results import schema
from flowkit.results.schema import ESTIMATOR, FORMAT_VERSION, parse_tokens, to_json

type About = dict[str, Any]
"""The JSON attribute ``about``, which holds all metadata in format 1."""

_FORMAT_1_NAMES = {
    "training": "training_split",
    "listed": "listed_pairs",
    "confirmed": "listed_confirmed",
    "present": "present_pairs",
    "fingerprint": "stored_fingerprint",
}


def load_results(path: AnyPath) -> xr.Dataset:
    """Read the results of any release, in the current format.

    Parameters
    ----------
    path
        A file that `save_results`, ``flowkit score --save`` or a report wrote.
    """
    with handle_read_errors(path, "flowkit results"):
        dataset = xr.load_dataset(expand_path(path), engine="h5netcdf").drop_encoding()
    labels = [name for name in dataset.data_vars if " " in str(name)]  # netCDF's list of coordinates cannot hold these
    return migrate_results(dataset.set_coords(labels), str(path))


def migrate_results(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Return ``dataset`` in the current format. Error messages refer to it as ``name``."""
    version = dataset.attrs.get("format_version")
    if version == FORMAT_VERSION:
        if "method_model" not in dataset.coords and "method_path" in dataset.coords:  # it is optional
            dataset.coords["method_model"] = xr.full_like(dataset["method_path"], "")
        return dataset
    if version is None:
        raise InputError(f"{name} holds no flowkit results. Pass the results of evaluate, a Scorer or a report.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has format {version}, and this flowkit reads up to {FORMAT_VERSION}. Upgrade flowkit."
        )
    with handle_read_errors(name, "flowkit results"):
        migrated = _migrate_format_2(dataset, name) if version == 2 else _migrate_format_1(dataset, name)
    return migrate_results(migrated, name)


def get_recorded_verdicts(results: xr.Dataset, method: str) -> dict[str, list[str]]:
    """Return the status and the message, by check, of the verdicts that were stored instead of their evidence."""
    if "sample_verdicts" not in results:
        return {}
    texts = results["sample_verdicts"].sel({ESTIMATOR: method}).dropna("pair").values
    return {check: verdict.split(" ", 1) for text in texts[:1] for check, verdict in parse_tokens(text).items()}


def _migrate_format_2(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Convert name=value tokens and lines to JSON, and correct two defects of the release that wrote them."""
    old = dataset.attrs
    options = {option: np.asarray(old[option]).item() for option in ("eps", "compare", "window", "allow_missing")}
    options.update(only=parse_tokens(old["only"]), metrics=old["asked_metrics"].split())
    attributes = {key: value for key, value in old.items() if key not in ("only", "asked_metrics", "allow_missing")}
    attributes.update(
        format_version=FORMAT_VERSION,
        options=to_json(parse_struct(RunOptions, options)),
        scoring=to_json(parse_struct(ProtocolOverrides, parse_tokens(old["scoring"]))),
        left_out=to_json(parse_tokens(old["left_out"])),
        label_counts=to_json(parse_tokens(old["label_counts"])),
        apart_values=to_json(old["apart_values"].splitlines()),
        breakdown=to_json(old["breakdown"].splitlines()),
    )
    if CONVENTION_GROUND_TRUTH not in dataset and has_convention_masks(old["benchmark"], old["convention"]):
        logging.getLogger("flowkit").warning(
            "%s was scored without the masks of the convention %s, so it is read under the standard convention. "
            "Score again to use that convention.",
            name,
            old["convention"],
        )
        attributes["convention"] = "standard"

    migrated = dataset.copy()
    migrated.attrs = attributes
    rules = dataset["rules_hash"].variable
    migrated["rules_hash"] = rules.where(rules != schema.hash_rules(old), schema.hash_rules(attributes))
    tokens = dataset["method_options"].variable
    migrated.coords["method_options"] = tokens.dims, np.vectorize(_migrate_method_options, [object])(tokens.values)
    if old["benchmark"] == "things" and {"letter", "sequence"} <= dataset.coords.keys():
        numbers = dataset["sequence"].astype(str)
        if not numbers.str.contains("/").any():  # the sequences lack their letter
            migrated.coords["number"] = numbers.variable
            migrated.coords["sequence"] = dataset["letter"].astype(str).str.cat(numbers, sep="/").variable
    return migrated


def _migrate_method_options(tokens: str) -> str:
    """Convert one method's options from name=value ``tokens`` to JSON."""
    options = get_changed_fields(parse_struct(PredictionOptions, parse_tokens(tokens) | {"path": "*"}))
    del options["path"]  # a placeholder, without which an ensemble is invalid
    return to_json(options)


def _migrate_format_1(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Rebuild ``dataset`` from its sums and its JSON attribute ``about``. Error messages refer to it as ``name``."""
    about = json.loads(dataset.attrs["about"])
    methods = dataset[ESTIMATOR].values.ravel().tolist()
    if not about["methods"].keys() >= set(methods):
        raise InputError(f"{name} has format 1, in which methods cannot be renamed. Open it with load_results first.")
    old = dataset.drop_dims("file", errors="ignore")
    old = old.expand_dims([axis for axis in (ESTIMATOR, "pair") if axis not in old.dims])
    old = old.transpose(ESTIMATOR, "pair", ...)
    pairs = old["pair"].values.astype(str).tolist()
    axes = {axis: old[axis].values.tolist() for axis in ("region", "mci_region") if axis in old.dims}
    labels = {}
    for label in about.get("labels", ()):
        coordinate = old.coords.get(f"label_{label}", old.coords.get(label))
        labels[label] = np.array(np.broadcast_to(np.asarray(coordinate), len(pairs)).tolist())

    shape = (len(methods), len(pairs))
    variables = {str(key): array.values for key, array in old.data_vars.items() if get_statistic(str(key))}
    variables["truth_hash"], variables["prediction_hash"] = np.full((2, *shape), np.nan)
    if about.get("windows"):
        variables["shared_hash"] = np.full(shape, hash_arrays([old.attrs["about"].encode()]))
    if axes.get("region"):
        variables["sample_verdicts"] = np.full(shape, [[_format_verdicts(about, method)] for method in methods], object)
    for key, values in _expand_photometry(about.get("photometry") or {}, pairs, axes.get("mci_region", [])).items():
        variables[key] = np.stack([values] * len(methods))
    if "sha256" in dataset:  # format 1 does not record a file's pair, so the first pair gets all hashes
        variables["sha256"] = np.full(shape, "", object)
        variables["sha256"][:, 0] = [_format_file_hashes(dataset["sha256"], method) for method in methods]

    has_shared_region = SHARED.name in axes.get("region", ())
    by_method = {method: _convert_method(about, method, has_shared_region) for method in methods}
    for method, problem in about.get("broken", {}).items():
        by_method[method] = schema.MethodMetadata(PredictionOptions(), problem=problem)
    return schema.to_results(variables, by_method, pairs, labels, axes, _convert_attributes(about, pairs, labels))


def _convert_method(about: About, name: str, has_shared_region: bool) -> schema.MethodMetadata:
    """Return the metadata of the method ``name`` from the format 1 attribute ``about``."""
    options = parse_struct(PredictionOptions, about["methods"][name])
    window_methods = about.get("windows", [])
    shared_with = len(window_methods) if len(about["methods"]) > 1 else 0
    points = "windows" if name in window_methods else "pixels"
    if shared_with and not has_shared_region:  # the first release scored every method at the windows
        points = "shared"
    return schema.MethodMetadata(
        options=options,
        data=about.get("data", ""),
        metrics=" ".join(metric for metric in about["metrics"] if METRICS[metric].applies_to(options)),
        points=points,
        shared_with=shared_with,
        is_baseline=name == about["options"].get("baseline"),
    )


def _convert_attributes(about: About, pairs: list[str], labels: dict[str, np.ndarray]) -> schema.RunAttributes:
    """Return the run's attributes from ``about``, given the pairs' ids and their ``labels``."""
    options = parse_struct(RunOptions, about["options"])
    paths = [to_portable_path(method.get("path", "")) for method in about["methods"].values()]
    attributes = {_FORMAT_1_NAMES.get(key, key): value for key, value in about.items() if value not in (None, "")}
    attributes.setdefault("manifest", about["benchmark"])
    for key in ("apart", "sequence"):
        if about.get(key) not in labels:
            attributes[key] = ""
    attributes.update(
        convention=options.convention,
        # A label in `only` had at least one more value in the dataset.
        label_counts={label: len(set(values)) + (label in options.only) for label, values in labels.items()},
        first_region="".join(about.get("first_region", ())),
        versions=", ".join(map(" ".join, about.get("versions", {}).items())),
        selection_hash=schema.hash_selection(pairs, paths),
        stored_sample=len((about.get("photometry") or {}).get("pairs", ())),
        scored_in=_find_working_directory(about),
    )
    return msgspec.convert(attributes, schema.RunAttributes, strict=False)


def _find_working_directory(about: About) -> str:
    """Return the run's working directory, from the absolute paths of the pairs that its report showed."""
    data_path = "/" + about.get("data", "").removeprefix("./").rstrip("/") + "/"
    for exhibit in about.get("exhibits", ()):
        for path in exhibit["files"].values():
            return path.partition(data_path)[0] if data_path in path else ""
    return ""


def _format_verdicts(about: About, method: str) -> str:
    """Return tokens with each check's status and message for the sample of pairs that it examined."""
    verdicts = {}
    for check, by_method in about.get("findings", {}).items():
        finding = by_method.get(method)
        if finding is None:
            continue
        sample = f"a sample of {format_count(finding['pairs'], 'pair')}"
        verdicts[check] = f"pass No repair explained the error on {sample}."
        if repair := finding.get("repair"):
            verdicts[check] = (
                f"fail It looks as if {repair['cause']}. On {sample}, {repair['option']} takes the EPE from "
                f"{finding['epe']:.4g} to {repair['epe']:.4g} px."
            )
    return schema.format_tokens(verdicts)


def _expand_photometry(sample: dict[str, Any], pairs: list[str], regions: list[str]) -> dict[str, np.ndarray]:
    """Expand a sample's means: the sampled pairs get those of MCI, and all pairs those of the ground truth."""
    variables = {}
    is_sampled = np.isin(pairs, sample.get("pairs", ()))
    if signs := sample.get("signs"):
        readings = FIXED_AXES["truth_reading"]
        variables["is_witness"] = is_sampled.astype(float)
        variables["reading_residual"] = np.tile([signs.get(name, 0.0) for name in readings], (len(pairs), 1))
        variables["reading_area"] = np.tile([float(name in signs) for name in readings], (len(pairs), 1))
    if sample.get("scale"):
        for metric in ("mci", "mci_dropped"):
            means = np.full((len(MCI_REFERENCES), len(regions)), np.nan)
            for reference, scores in sample["scale"].items():
                means[MCI_REFERENCES.index(reference)] = [scores[metric][region] for region in regions]
            variables[f"reference_{metric}"] = np.where(is_sampled[:, None, None], means, np.nan)
        variables["truth_dropped"] = np.full(len(pairs), means[-1, 0])
    return variables


def _format_file_hashes(hashes: xr.DataArray, method: str) -> str:
    """Return a line with the hash, the kind and the name of each file of the dataset and of ``method``."""
    kinds = {"data": "data", method: "flow", f"{method}, uncertainty": "uncertainty"}
    lines = []
    for name, sha256 in zip(hashes["file"].values.flat, hashes.values.flat, strict=False):
        for prefix, kind in kinds.items():
            if name.startswith(f"{prefix}: "):
                lines.append(f"{sha256} {kind} {name.removeprefix(f'{prefix}: ')}")
    return "\n".join(lines)
