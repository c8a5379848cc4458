"""The notes below a table: how its scores were averaged, and the caveats that apply to them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from flowkit.checks.status import FAILED_MARK, MARK_MEANINGS, TRAINED_MARK, VariantStatus
from flowkit.datasets.ground_truth import PARTS
from flowkit.datasets.pairs import format_label
from flowkit.errors import format_argument, format_count, format_flag, format_list
from flowkit.metrics.registry import ScoreKey
from flowkit.options import REPAIRS, get_changed_fields
from flowkit.piv.readers import READING_NOTES
from flowkit.protocols import SHARED, UNMASKED, list_optional_regions
from flowkit.results.aggregation import (
    compute_pair_scores,
    find_duplicate_seeds,
    get_averaging,
    get_pair_sums,
)
from flowkit.results.inference import MIN_SEQUENCES_FOR_INTERVAL, MIN_SEQUENCES_FOR_SIGNIFICANCE
from flowkit.results.metadata import RunMetadata, get_metadata

SIGNIFICANT_MARK = "*"
QUOTED_MARK = "§"
SKIPPED_OPTIONS = "skipped_options"
"""The attribute of results in which a study lists the options that it skipped, with one note on each line."""
INTERVAL_NOTE = (
    "Brackets hold 95 % intervals, from a bootstrap over {}. "
    "An interval is clipped to the range of their scores, so it can end at its estimate."
)
_ABBREVIATIONS = {
    MARK_MEANINGS[FAILED_MARK]: "Failed a check.",
    MARK_MEANINGS[TRAINED_MARK]: "Trained on these pairs.",
    ", standard convention": "",
    "Scores are the mean ± the standard deviation": "Mean ± SD",
    "Differs significantly from the baseline": "Significant against",
}
"""The phrases of notes that a LaTeX caption shortens."""
_POSITIONS_BY_COMPARE = {
    "centres": "at the window centres",
    "window": "at the window centres, with the ground truth and any dense flow averaged over {window} px windows",
    "dense": "at the pixels between the window centres, with the vectors interpolated bilinearly",
}


def _group_by_value[Value](values: Mapping[str, Value]) -> dict[Value, list[str]]:
    """Invert ``values``: return the names that have each value, in order of appearance."""
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return names


def abbreviate_note(note: str) -> str:
    """Return ``note`` as a LaTeX caption has it."""
    for phrase, abbreviation in _ABBREVIATIONS.items():
        note = note.replace(phrase, abbreviation)
    return note


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Join up to ``max_count`` of ``names`` with commas and a final "and", and count the rest."""
    return format_list(names, max_count, " and ")


def describe_scope(metadata: RunMetadata) -> str:
    """Return the dataset, the coverage and the convention, for a table's title."""
    return f"{metadata.scope}, {metadata.convention.name} convention"


def describe_details(results: xr.Dataset, status: VariantStatus, keys: Sequence[ScoreKey]) -> Iterator[str]:
    """Yield the notes on the scores ``keys`` that are no caveats, and so are not part of a LaTeX caption."""
    metadata = get_metadata(results)
    yield from describe_averaging(results, keys)
    if status.zero_flow and len(status.ranked) > 1:
        yield f"Zero flow ({format_names(status.zero_flow)}) is not ranked."
    if metadata.shares_points and any(key.region == SHARED.name for key in keys):
        yield describe_shared_counts(results)


def describe_scores(
    results: xr.Dataset, status: VariantStatus, columns: Sequence[ScoreKey]
) -> tuple[list[str], list[str]]:
    """Return the caveats and the details of a table with a row per variant, and the scores ``columns``.

    A missing input is a caveat only if it leaves one of ``columns`` empty, or removes one from the headline.
    """
    metadata = get_metadata(results)
    keys = list(filter(metadata.has_score, columns))
    expected_names = set().union(*columns, *metadata.protocol.headline)
    caveats = [
        *describe_seeds(results),
        *status.describe(),
        *describe_positions(results),
        *describe_selection(results),
        *describe_undefined_scores(results, keys),
        *describe_prediction_options(metadata),
    ]
    if "nepe" in dict(keys) and metadata.is_nepe_meaningless():
        caveats.insert(0, "Static pixels make NEPE meaningless here, so it is not ranked: use EPE and relative EPE.")
    caveats += [f"{method} was not scored: {format_problem(reason)}" for method, reason in metadata.problems.items()]
    details = [*describe_details(results, status, keys), *results.attrs.get(SKIPPED_OPTIONS, "").splitlines()]

    for note, names in describe_omissions(metadata):
        (details if expected_names.isdisjoint(names) and UNMASKED not in names else caveats).append(note)
    baseline = metadata.declared_baseline
    sequence_count = _count_sequences(metadata)
    if metadata.is_experiment or not baseline:
        return caveats, details
    if not metadata.baseline:
        details.append("The baseline could not be scored, so nothing is tested against it.")
    elif sequence_count < MIN_SEQUENCES_FOR_SIGNIFICANCE:
        details.append(
            f"With {format_count(sequence_count, metadata.sequence_noun)}, no difference from the baseline {baseline} "
            f"can be significant: the test needs {MIN_SEQUENCES_FOR_SIGNIFICANCE}."
        )
    else:
        caveats.append(f"{SIGNIFICANT_MARK} Differs significantly from the baseline {baseline}.")
        details.insert(0, describe_training_noise(metadata))
    return caveats, details


def format_problem(reason: str) -> str:
    """Return the ``reason`` why a method was not scored, shortened to one line."""
    return f"{' '.join(reason.split()):.300}"


def describe_averaging(results: xr.Dataset, keys: Sequence[ScoreKey]) -> Iterator[str]:
    """Yield one note that states which of the scores ``keys`` are pooled and which per-image, if there are any."""
    metadata = get_metadata(results)
    averaging_by_label = {}
    rules = []
    for key in keys:
        metric = metadata.get_metric(key.metric)
        averaging = get_averaging(results, key)
        is_default = averaging == get_averaging(results, ScoreKey(key.metric, "all"))
        averaging_by_label[metric.label if is_default else f"{metric.label} in bands of the true speed"] = averaging
        rules.append(metric.rule)

    sentences = [
        f"{averaging.capitalize()} means are given for {format_list(labels, separator=' and ')}."
        for averaging, labels in _group_by_value(averaging_by_label).items()
    ]
    sentences += filter(None, dict.fromkeys(rules))
    if "nepe" in dict(keys):
        sentences.append(f"NEPE's eps is {metadata.options.eps:g} px.")
    if sentences:
        yield " ".join(sentences)


def describe_positions(results: xr.Dataset) -> Iterator[str]:
    """Yield the notes on what the predictions in ``results`` were compared with, and at which positions."""
    metadata = get_metadata(results)
    if metadata.is_experiment:
        yield (
            "There is no ground truth, so these scores do not measure accuracy, and nothing is ranked: a smooth but "
            "wrong field can do well on all of them. Each method is scored on its vector grid, and its MCI at the "
            "pixels that its valid vectors enclose."
        )
        return
    if metadata.protocol.is_relative:
        yield (
            "There is no ground truth: an error is the distance from the same method's prediction on clean frames, and "
            f"each {metadata.balance_label} has equal weight. Zero flow is perfectly robust, so this is not accuracy."
        )
    if metadata.protocol.has_subpixel_flow and metadata.first_region:
        vector = "first" if metadata.convention.uses_first_vector else "nearest"
        yield f"A pixel's error is against the {vector} of its four ground-truth vectors."
        unavailable = set().union(*metadata.unavailable_metrics.values())
        if unavailable:
            labels = format_list(sorted(metadata.get_metric(name).label for name in unavailable))
            yield f"Scores against the other vector are omitted: {labels}. Score again under this convention."
    for region in list_optional_regions(metadata.options):
        if region.mask_function:
            yield f"The region {region.name} is {region.meaning}."

    positions = _POSITIONS_BY_COMPARE[metadata.options.compare].format(window=metadata.options.window)
    positions += ", wherever every window method of the run gave a valid vector"
    if metadata.shares_points:
        yield (
            f"Methods are ranked in the region shared: {positions}. "
            "In the region all, each method is scored at different positions, so its errors are not ranked."
        )
    elif metadata.window_methods or "shared" in metadata.get_method_values("points").values():
        yield f"Scores are taken {positions}."


def describe_shared_counts(results: xr.Dataset) -> str:
    """Return a sentence with each method's vector count in the region shared."""
    methods = get_metadata(results).methods
    counts = {method: int(get_pair_sums(results, method, "pixels", SHARED.name).sum()) for method in methods}
    clauses = [f"{count:,} for {format_names(names, len(names))}" for count, names in _group_by_value(counts).items()]
    prefix = f"Vectors in shared, over {format_count(results.sizes['pair'], 'pair')}:"
    if len(clauses) == 1:
        return f"{prefix} {counts[methods[0]]:,} for each method."
    return f"{prefix} {'; '.join(clauses)}. Each window method is scored on its vector grid in the same area."


def describe_selection(results: xr.Dataset) -> Iterator[str]:
    """Yield the notes on how the pairs and pixels of ``results`` differ from the full dataset."""
    metadata = get_metadata(results)
    if metadata.options.allow_missing and len(metadata.methods) > 1:
        yield "All methods are scored on the same pairs: those that every one of them has."
    if metadata.is_edited:
        yield "The pairs were cropped or edited after they were read, so these are not the benchmark's scores."

    reported_labels = {
        metadata.subset_label,
        metadata.sequence_label,
        *metadata.breakdown_labels,
        *metadata.options.only,
    }
    notes = {}
    for label, full_count in metadata.label_counts.items():
        if label in reported_labels and metadata.has_label(label):
            values = np.unique(metadata.get_label_values(label)).tolist()
            if len(values) < full_count:
                notes[label] = f"Only {label} {format_list(list(map(format_label, values)), 8)}."
    if notes.keys() & metadata.breakdown_labels:
        notes.pop(metadata.sequence_label, None)  # the other labels imply it
    yield from notes.values()


def describe_omissions(metadata: RunMetadata) -> Iterator[tuple[str, list[str]]]:
    """Yield a note on each input that the dataset lacks, with the names of the regions and metrics that need it."""
    reasons = {name: reason for name, reason in metadata.omissions.items() if name not in PARTS}
    for reason, names in _group_by_value(reasons).items():
        labels = [{"body": "body-only EPE", "mci": "MCI"}.get(name, name) for name in names]
        note = f"Without {reason}, there is no score for {format_list(labels, 4, ' or ')}."
        if UNMASKED in names:
            note = f"Without {reason}, every pixel is scored, including those that the masks would exclude."
        elif "body" in names:
            note += " The headline falls back to whole-image EPE."
        yield note, names


def describe_undefined_scores(results: xr.Dataset, keys: Iterable[ScoreKey]) -> Iterator[str]:
    """Yield the notes on the methods and the pairs for which the scores ``keys`` are undefined."""
    metadata = get_metadata(results)
    for key in keys:
        metric = metadata.get_metric(key.metric)
        for method in metadata.methods:
            kind = metadata.get_prediction_options(method).scored_kind
            if kind and metric.needs_uncertainty and kind not in metric.uncertainty_kinds:
                yield f"{method} has no {metric.label}, since its uncertainty is of the kind {kind}."
        methods = {method for method in metadata.methods if metadata.has_score(key, method)}
        for variant, seeds in metadata.variants.items():
            if 0 < len(methods.intersection(seeds)) < len(seeds):
                yield f"{variant} has no {metric.label}, since only some of its seeds have one."
        counts = [int(np.isnan(compute_pair_scores(results, method, key)).sum()) for method in methods]
        undefined_count = max((count for count in counts if count < results.sizes["pair"]), default=max(counts))
        if undefined_count:
            region = "" if key.region == "all" else f" in the region {key.region}"
            yield f"{metric.label}{region} is undefined on {format_count(undefined_count, 'pair')}."


def describe_prediction_options(metadata: RunMetadata) -> Iterator[str]:
    """Yield the notes on the options that changed how each method's vectors were read."""
    repairs = {}
    positions = {}
    reading_notes = {}
    encodings = {"the ground truth": metadata.truth_encoding}
    for method in metadata.methods:
        options = metadata.get_prediction_options(method)
        arguments = [
            f"{format_flag(name)} {format_argument(value)}"
            for name, value in get_changed_fields(options).items()
            if name in REPAIRS
        ]
        repairs[method] = " ".join(arguments)
        if options.ensemble:
            variance = (
                "their variance plus their mean predicted variance" if options.uncertainty_kind else "their variance"
            )
            member_count = 1 + len(options.ensemble)
            yield f"{method} is the mean of an ensemble of {member_count}, and its uncertainty is {variance}."
        positions[method] = options.vectors_at
        encodings[method] = options.encoding
        if "reading_note" in metadata.variables:
            indices = metadata.variables["reading_note"].values[metadata.all_methods.index(method)]
            notes = [note for index, note in enumerate(READING_NOTES.values()) if note and index in indices]
            reading_notes[method] = "; ".join(notes)

    if metadata.benchmark in ("kitti2012", "kitti2015"):
        encodings = {name: encoding for name, encoding in encodings.items() if encoding != "kitti"}
    for template, values in (
        ("Applied to {}: {}.", repairs),
        ("In the files of {}, {}.", reading_notes),
        ("The vectors of {} stand at the {} of their paths.", positions),
        ("The PNGs of {} are read in the {} encoding.", encodings),
    ):
        for value, names in _group_by_value(values).items():
            if value:
                yield template.format(format_names(names), value)


def describe_seeds(results: xr.Dataset) -> Iterator[str]:
    """Yield the notes on the meaning of ± and on duplicate seeds, if any variant in ``results`` has several seeds."""
    metadata = get_metadata(results)
    if not metadata.has_seeds:
        return
    variants = metadata.variants
    groups = _group_by_value({variant: format_count(len(seeds), "seed") for variant, seeds in variants.items()})
    counts = [f"{count} of {format_list(names, 8)}" if len(groups) > 1 else count for count, names in groups.items()]
    yield f"Scores are the mean ± the standard deviation over {'; '.join(counts)}."
    duplicated = [
        name for name, seeds in variants.items() if any(find_duplicate_seeds(results, seed) for seed in seeds)
    ]
    if duplicated:
        names = format_list(duplicated, 8)
        yield f"Some seeds of {names} have the same predictions, so trust neither the ± nor a star."


def describe_training_noise(metadata: RunMetadata) -> str:
    """Return a sentence on whether the significance tests cover the variation between seeds."""
    if not metadata.has_seeds:
        return "With one seed each, the noise of training is not covered."
    single_seed_variants = [variant for variant, seeds in metadata.variants.items() if len(seeds) == 1]
    if single_seed_variants:
        return f"The noise of training is not covered for {format_list(single_seed_variants, 8)}, with one seed."
    return "The test covers both the choice of sequences and the spread of the seeds."


def describe_intervals(metadata: RunMetadata) -> str:
    """Return the sample size of the confidence intervals, or the reason why there are none."""
    sequence_count = _count_sequences(metadata)
    sample = format_count(sequence_count, metadata.sequence_noun)
    if sequence_count >= MIN_SEQUENCES_FOR_INTERVAL:
        return INTERVAL_NOTE.format(sample)
    return (
        f"Too few sequences for an interval: {sample}, where {MIN_SEQUENCES_FOR_INTERVAL} independent ones are needed."
    )


def _count_sequences(metadata: RunMetadata) -> int:
    """Return the number of independent sequences in the smallest subset."""
    return min(len(np.unique(metadata.sequence_codes[rows])) for rows in metadata.subsets.values())


def describe_deviations(metadata: RunMetadata) -> Iterator[str]:
    """Yield the caveats in `describe_scope`: synthetic data, missing pairs and a convention that is not standard."""
    if metadata.is_synthetic:
        yield "The data is synthetic."
    if any(scored != listed for scored, listed in metadata.pair_counts.values()):
        yield f"{metadata.coverage}."
    if metadata.convention.name != "standard":
        yield f"Averaged under the {metadata.convention.name} convention."


def merge_notes(notes_by_name: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Yield each distinct note, the most common first. One that only some benchmarks have starts with their names."""
    names_by_note = defaultdict(list)
    for name, notes in notes_by_name.items():
        for note in notes:
            names_by_note[note].append(name)
    for note, names in sorted(names_by_note.items(), key=lambda item: -len(item[1])):
        yield note if len(names) == len(notes_by_name) else f"{format_names(names, 20)}: {note}"
