"""`detect_faults`: screen one prediction, search for its correction, and confirm that by reading the file again."""

import math
from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from flowkit.checks.diagnostics.corrections import (
    Hypothesis,
    apply_permutation,
    format_option_changes,
    iter_hypotheses,
    list_scalings,
)
from flowkit.checks.diagnostics.inputs import (
    AMBIGUOUS,
    CONCLUSIVE,
    ERROR_TOLERANCE,
    GAIN_TOLERANCE,
    KNOWN_FACTOR_TOLERANCE,
    LOW_ERROR_SHARE,
    MAX_ERROR_SHARE,
    MIN_MODEL_GAIN,
    NEGLIGIBLE_ERROR_PX,
    NEIGHBOUR_BITS,
    OTHER_VECTORS_AT,
    PERMUTED_BITS,
    PLAUSIBLE,
    SHIFTED_GRID,
    STILL_PX,
    UNCHANGED,
    DiagnosticInput,
    Finding,
    Screened,
    sample_ground_truth,
)
from flowkit.checks.diagnostics.kernels import SIGNS, U, fit_gains, gather_vectors, match_permutations, measure_errors
from flowkit.errors import InputError
from flowkit.io.containers import get_suffix
from flowkit.metrics.alignment import AlignedPair, align_pair

SLIGHT_ERROR_SHARE = 0.75
"""Replaces `MAX_ERROR_SHARE` for a misplaced grid or one wrong sign, whose effect can be small beside the error."""
EXACT_ERROR_SHARE = 0.1
"""A single known cause that leaves this share of a large error is conclusive, even on a uniform ground truth."""
BACKWARD_CAUSE = "the flow is backward, from frame 2 to frame 1. Negating it is no repair"

_SLIGHT_BITS = {2, 4, OTHER_VECTORS_AT, SHIFTED_GRID}
_CONFIRMATION_POINT_COUNT = 512
_SIGN_CAUSES = ("", "v has the wrong sign, as when y points up", "u has the wrong sign", "u and v have the wrong sign")
"""In the order of `SIGNS`."""


def detect_faults(inputs: DiagnosticInput) -> tuple[Screened, Finding | None]:
    """Return the diagnostics of one prediction, and its possible fault."""
    sample = sample_ground_truth(inputs.pair.arrays) if inputs.needs_resampling else inputs.ground_truth.sample
    points, speed = sample
    if not points.size:
        return Screened(), None
    vectors = gather_vectors(inputs.pair.prediction.flow, points)
    measurements = measure_errors(vectors, points) + fit_gains(vectors, points, 0, sample.min_component)
    error, largest, *_, u_gain, v_gain, _ = measurements
    if largest == 0:  # zero flow fits every frame equally
        return Screened(speed, NEIGHBOUR_BITS, *measurements), None

    unchanged = Hypothesis(vectors, sample, inputs.prediction_options)
    hypotheses = [unchanged, *iter_hypotheses(inputs, sample, error < MAX_ERROR_SHARE * speed)]
    alike, candidates = _screen_hypotheses(inputs, hypotheses, error)
    finding = None
    if 0 in (u_gain, v_gain):
        finding = _detect_zero_component(inputs.pair, int(v_gain == 0))
    if error >= LOW_ERROR_SHARE * speed or u_gain < 0 or v_gain < 0:
        candidates += [trial for hypothesis in hypotheses for trial in _iter_combinations(inputs, hypothesis, error)]
    if candidates and not finding:
        best, best_error = _choose_hypothesis(candidates)
        if best.causes and best_error <= _get_error_share(best) * error:
            finding = _confirm_hypothesis(inputs, best)
        if finding:
            alike, _ = _screen_hypotheses(inputs, hypotheses, best_error)
    return Screened(speed, alike, *measurements), finding


def _get_error_share(hypothesis: Hypothesis) -> float:
    """Return the share of the median error that may remain under ``hypothesis``."""
    return SLIGHT_ERROR_SHARE if hypothesis.bit in _SLIGHT_BITS else MAX_ERROR_SHARE


def _screen_hypotheses(inputs: DiagnosticInput, hypotheses: list[Hypothesis], error: float) -> tuple[int, list]:
    """Return the bits of the hypotheses that fit with about the median ``error``, and those that fit far better."""
    alike = NEIGHBOUR_BITS - sum(inputs.neighbours)  # a missing neighbour cannot contradict a frame offset
    candidates = []
    for hypothesis in hypotheses:
        limits = (ERROR_TOLERANCE * error + NEGLIGIBLE_ERROR_PX, _get_error_share(hypothesis) * error)
        equal_bits, better_bits = match_permutations(hypothesis.vectors, hypothesis.sample.points, *limits)
        mask = 0xFF if hypothesis.bit in PERMUTED_BITS else 1
        alike |= (equal_bits & mask) * hypothesis.bit
        if better_bits & mask and error > NEGLIGIBLE_ERROR_PX:
            candidates += [hypothesis, *_iter_combinations(inputs, hypothesis, error)]
    return alike, candidates


def _iter_combinations(inputs: DiagnosticInput, hypothesis: Hypothesis, error: float) -> Iterator[Hypothesis]:
    """Yield ``hypothesis`` with each scaling and sign permutation that matches gains which lower ``error``."""
    vectors, sample, options, bit, causes, _ = hypothesis
    for swap in (0, 1) if bit in PERMUTED_BITS else ():
        *gains, rescaled_error = fit_gains(vectors, sample.points, swap, sample.min_component)
        if not rescaled_error <= min(MAX_ERROR_SHARE * sample.speed, SLIGHT_ERROR_SHARE * error):
            continue
        major = abs(sample.points[U:]).sum(axis=1).argmax()
        size = inputs.pair.prediction.flow.shape[:2]
        is_png = get_suffix(inputs.prediction.name) == ".png"
        for cause, scaled_options, factors in list_scalings(options, inputs.prediction.saved_size, size, is_png):
            factor = max(factors)
            tolerance = KNOWN_FACTOR_TOLERANCE
            if _is_within_model_range(factor):  # a window shortens fine motion by any factor
                tolerance = GAIN_TOLERANCE if inputs.is_dense else 1
            if cause and not 1 / tolerance < abs(factors[major ^ swap] * gains[major]) < tolerance:
                continue
            order = [swap, 1 - swap]
            ordered_factors = np.array(factors, np.float32)[order]
            negations = int((abs(ordered_factors * gains + 1) < MAX_ERROR_SHARE) @ [2, 1])
            yield Hypothesis(
                vectors[order] * (ordered_factors * np.array(SIGNS[negations], np.float32))[:, None],
                sample,
                apply_permutation(scaled_options, swap, negations, inputs.is_dense),
                UNCHANGED if cause or (causes and bit == UNCHANGED) else bit << 4 * swap + negations,
                (*causes, *filter(None, ("u and v are swapped" * swap, _SIGN_CAUSES[negations], cause))),
                factor,
            )


def _is_within_model_range(factor: float) -> bool:
    """Return whether ``factor`` corrects vectors that are no shorter than a weak model's can be."""
    return 1 < factor < 1 / MIN_MODEL_GAIN


def _choose_hypothesis(hypotheses: list[Hypothesis]) -> tuple[Hypothesis, float]:
    """Return the hypothesis with the fewest causes among those that fit about best, and its median error."""
    errors = np.array([measure_errors(hypothesis.vectors, hypothesis.sample.points)[0] for hypothesis in hypotheses])
    is_worse = errors > ERROR_TOLERANCE * errors.min() + NEGLIGIBLE_ERROR_PX
    index = min(range(len(errors)), key=lambda index: (is_worse[index], len(hypotheses[index].causes), errors[index]))
    return hypotheses[index], errors[index]


def _sample_pair(pair: AlignedPair) -> tuple[ndarray, ndarray]:
    """Return the 2×N predicted vectors of ``pair`` at a large sample, and its 4×N points."""
    points, _ = sample_ground_truth(pair.arrays, _CONFIRMATION_POINT_COUNT)
    return gather_vectors(pair.prediction.flow, points), points


def _confirm_hypothesis(inputs: DiagnosticInput, hypothesis: Hypothesis) -> Finding | None:
    """Read the prediction under the options of ``hypothesis``, and return a finding if those correct it."""
    _, (_, speed), options, bit, causes, factor = hypothesis
    ground_truth = inputs.neighbours.get(bit, inputs.ground_truth)
    try:
        pair = align_pair(ground_truth.arrays, inputs.read_as(options), inputs.run_options)
        epe = pair.compute_epe()
    except InputError:
        return None
    vectors, points = _sample_pair(inputs.pair)
    error, *_, model_error = measure_errors(vectors, points)
    corrected_error, *_, unbiased_error = measure_errors(*_sample_pair(pair))
    share = _get_error_share(hypothesis)
    if not corrected_error <= min(share * error, MAX_ERROR_SHARE * speed):
        return None

    if not inputs.is_dense and factor == 1 and _compute_node_difference(pair) > speed:
        return None  # windows that are too large for the motion can shorten it, and even reverse it

    evidence = PLAUSIBLE
    exact_error = EXACT_ERROR_SHARE * min(error, speed)
    if bit & NEIGHBOUR_BITS or _is_within_model_range(factor):
        evidence, share, exact_error = AMBIGUOUS, LOW_ERROR_SHARE, NEGLIGIBLE_ERROR_PX**2
        if bit & NEIGHBOUR_BITS:  # short vectors can fit a slower frame
            *_, other_error = fit_gains(vectors, points, 0, STILL_PX)
        else:  # the model may saturate
            points[U:] *= np.minimum(np.hypot(*vectors).max() / np.hypot(*points[U:]), 1)
            *_, other_error = measure_errors(vectors, points)
        model_error = factor * min(model_error, other_error)
    is_exact = len(causes) == 1 and error > LOW_ERROR_SHARE * speed and corrected_error < exact_error
    if bit == SHIFTED_GRID and error - corrected_error > STILL_PX:  # the shift that makes windows start at the corner
        is_exact |= all((axis[0] + 1.5) % np.diff(axis).max(initial=1) <= 2 for axis in pair.grid)
    if is_exact or max(unbiased_error, NEGLIGIBLE_ERROR_PX) < share * model_error:
        evidence = CONCLUSIVE
    if _SIGN_CAUSES[-1] in causes and inputs.is_dense and _is_backward(pair):
        return Finding(BACKWARD_CAUSE, "", bit, evidence, epe, corrected_error)
    repair = format_option_changes(inputs.prediction_options, options)
    return Finding(", and ".join(causes), repair, bit, evidence, epe, corrected_error)


def _compute_node_difference(pair: AlignedPair) -> float:
    """Return the mean difference between the true vectors of adjacent windows, along the axis where it is larger."""
    differences = (np.hypot(*np.diff(pair.arrays["flow"], axis=axis).T) for axis in (0, 1))
    return max((np.nanmean(values) for values in differences if np.isfinite(values).any()), default=0)


def _is_backward(negated: AlignedPair) -> bool:
    """Return whether a negated prediction fits better at the ends of the true vectors than at their starts."""
    flow = negated.prediction.flow
    vectors, points = _sample_pair(negated)
    ends = np.rint(points[:U] + points[U:]).T.clip(0, np.subtract(flow.shape[1::-1], 1, dtype=np.float32))
    end_vectors = gather_vectors(flow, ends.T.copy())
    return abs(end_vectors - points[U:]).sum() < abs(vectors - points[U:]).sum()


def _detect_zero_component(pair: AlignedPair, component: int) -> Finding | None:
    """Return a finding if u (0) or v (1) is zero throughout, and not because the flow was rounded to whole pixels."""
    vectors, points = _sample_pair(pair)
    if vectors[component].any() or not np.any(vectors % 1):
        return None
    evidence = CONCLUSIVE if np.ptp(points[U + component]) > STILL_PX else AMBIGUOUS  # a constant may be a bias
    return Finding(f"{'uv'[component]} is 0 everywhere", "", UNCHANGED, evidence, math.nan, 0)
