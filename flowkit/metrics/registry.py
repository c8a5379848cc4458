"""The registry of metrics. Scores, tables and definitions all derive from its records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from flowkit.metrics.calibration import compute_excess_coverage
from flowkit.metrics.kernels import STATISTICS
from flowkit.options import GAUSSIAN_KINDS, SIZED_KINDS, PredictionOptions, UncertaintyKind

Sums = Mapping[str, np.ndarray]
Ratio = Callable[[Sums], tuple[np.ndarray, np.ndarray]]
Better = Literal["lower", "higher", "nearer 0", ""]

_ARROWS = {"lower": "↓", "higher": "↑", "nearer 0": "→0", "": ""}


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A metric is a ratio of sums: pooling sums the numerator and the denominator over pairs before dividing."""

    name: str
    label: str
    unit: str
    better: Better
    needs: tuple[str, ...]
    """The statistics that ``ratio`` reads. A run computes only those that its metrics need."""
    ratio: Ratio
    formula: str
    meaning: str
    source: str
    rule: str = ""
    """If the name has several definitions in the literature, the footnote that identifies this one."""
    regional_labels: Mapping[str, str] = field(default_factory=dict)
    """By region, the name that the literature has for that score."""
    poolable: bool = True
    """Whether the pairs' numerators and denominators add up to the pooled score's."""
    always_pooled: bool = False
    required_option: str = ""
    """The prediction option that a method needs to have this metric, if any."""
    needs_ground_truth: bool = True
    needs_frames: bool = False
    """Whether it is computed from the two frames, and so needs no ground truth."""
    uncertainty_kinds: tuple[str, ...] = ()
    """The kinds of uncertainty that it supports, if it needs one."""

    @property
    def needs_uncertainty(self) -> bool:
        """Whether it evaluates an uncertainty."""
        return bool(self.uncertainty_kinds)

    @property
    def is_per_pair(self) -> bool:
        """Whether each pair has it as one value, and not as sums."""
        return self.needs == (self.name,)

    @property
    def has_one_ground_truth(self) -> bool:
        """Whether Spring's results store it for the run's convention only, and not for both ground-truth vectors."""
        return not self.needs_frames and not set(self.needs) <= set(STATISTICS)

    @property
    def arrow(self) -> str:
        """The symbol for the better direction."""
        return _ARROWS[self.better]

    def applies_to(self, method: PredictionOptions) -> bool:
        """Return whether ``method`` has the inputs that this metric needs."""
        if self.required_option:
            return bool(getattr(method, self.required_option))
        return not self.needs_uncertainty or method.scored_kind in self.uncertainty_kinds

    def format_heading(self, region: str = "") -> str:
        """Return the label, the ``region`` if given, the direction and the unit."""
        unit = f"({self.unit})" if self.unit else ""
        name = self.regional_labels.get(region, f"{self.label} {region}".rstrip())
        return " ".join(filter(None, (name, self.arrow, unit)))

    def format_label(self, region: str) -> str:
        """Return the label, followed by ``region`` unless that is ``all``."""
        return self.label if region == "all" else self.regional_labels.get(region, f"{self.label} {region}")

    def to_sort_key[Score: (float, np.ndarray)](self, score: Score) -> Score:
        """Return a sort key that is smallest for the best ``score``."""
        if self.better == "higher":
            return -score
        if self.better == "nearer 0":
            return abs(score)
        return score


class ScoreKey(NamedTuple):
    """One metric in one region, as a table has it."""

    metric: str
    region: str

    @classmethod
    def from_token(cls, token: str, default_region: str = "all") -> ScoreKey:
        """Parse ``METRIC`` or ``METRIC/REGION``."""
        metric, slash, region = token.partition("/")
        return cls(metric, region) if slash else cls(token, default_region)


def heading(metric: str, region: str = "") -> str:
    """Return a score's label, direction and unit.

    >>> heading("fl", "noc")
    'Fl-noc ↓ (%)'

    Parameters
    ----------
    metric
        The metric's name.
    region
        The region, if it is to be named.
    """
    return METRICS[metric].format_heading(region)


def create_mean(total: str, count: str = "pixels") -> Ratio:
    """Return the ratio of the statistic ``total`` to the statistic ``count``."""
    return lambda sums: (sums[total], sums[count])


def _create_percentage(total: str, count: str = "pixels") -> Ratio:
    """Return the ratio of the statistic ``total`` to the statistic ``count``, in percent."""
    return lambda sums: (100 * sums[total], sums[count])


def _create_pair_mean(score: str) -> Ratio:
    """Return the ratio that averages a per-pair ``score`` over the pairs where it is not NaN."""
    return lambda sums: (np.nan_to_num(sums[score]), np.isfinite(sums[score]).astype(float))


def _create_std(total: str) -> Ratio:
    """Return the ratio that gives the population standard deviation from the sums ``total`` and its squares."""

    def ratio(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        scaled_variance = sums[f"{total}_squared"] * sums["pixels"] - sums[total] ** 2
        return np.sqrt(np.maximum(scaled_variance, 0)), sums["pixels"]

    return ratio


def _create_root_mean(total: str, count: str) -> Ratio:
    """Return the ratio that gives the square root of ``total`` over ``count``."""
    return lambda sums: (np.sqrt(sums[total] * sums[count]), sums[count])


def _compute_calibration_error(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """Return the numerator and the denominator of AUCE from the histogram ``levels``."""
    return np.abs(compute_excess_coverage(sums["levels"])).mean(axis=-1), sums["levels"].sum(axis=-1)


_FLOWKIT = "flowkit"
_POGGI = "Poggi et al. 2020"
_U2FLOW_RULE = "Sparsification follows U²Flow's rule: 50 steps, with areas divided by the pair's EPE."
_POGGI_RULE = "Under Poggi's rule, the areas are not divided by the EPE."
_U2FLOW = "Sun et al. 2026 (U²Flow)"


def _create_outlier_metric(threshold_px: int, **fields: Any) -> Metric:
    return Metric(
        name=f"out{threshold_px}",
        label=f"Out-{threshold_px}",
        unit="%",
        better="lower",
        needs=(f"over{threshold_px}", "pixels"),
        ratio=_create_percentage(f"over{threshold_px}"),
        formula=f"P(e > {threshold_px})",
        meaning=f"Percentage of pixels with an error over {threshold_px} px.",
        source="KITTI 2012 devkit",
        **fields,
    )


def _create_ranking_metric(name: str, label: str, better: Better, unit: str = "", **fields: Any) -> Metric:
    """Return a metric that depends only on the order of the uncertainty's values."""
    return Metric(
        name=name,
        label=label,
        unit=unit,
        better=better,
        needs=(name,),
        ratio=_create_pair_mean(name),
        poolable=False,
        uncertainty_kinds=get_args(UncertaintyKind),
        **fields,
    )


def _create_bias_metric(component: str) -> Metric:
    return Metric(
        name=f"bias_{component}",
        label=f"Bias {component}",
        unit="px",
        better="nearer 0",
        needs=(f"d{component}", "pixels"),
        ratio=create_mean(f"d{component}"),
        formula=rf"\mathrm{{mean}}({component} - {component}_t)",
        meaning=f"Mean signed error of {component}.",
        source=_FLOWKIT,
    )


def _create_random_error_metric(component: str) -> Metric:
    return Metric(
        name=f"random_{component}",
        label=f"Random {component}",
        unit="px",
        better="nearer 0",
        needs=(f"d{component}_squared", "pixels", f"d{component}"),
        ratio=_create_std(f"d{component}"),
        formula=rf"\mathrm{{sd}}({component} - {component}_t)",
        meaning=f"Population standard deviation of the error of {component}.",
        source=_FLOWKIT,
        poolable=False,
    )


_RECORDS = [
    Metric(
        name="epe",
        label="EPE",
        unit="px",
        better="lower",
        needs=("error", "pixels"),
        ratio=create_mean("error"),
        formula=r"\mathrm{mean}(e)",
        meaning="Mean endpoint error.",
        source="Baker et al. 2011",
    ),
    Metric(
        name="fl",
        label="Fl",
        unit="%",
        better="lower",
        needs=("outliers", "pixels"),
        ratio=_create_percentage("outliers"),
        formula=r"P(e > 3 \wedge e > 0.05\,g)",
        meaning="Percentage of pixels with an error over 3 px and over 5 % of the true speed.",
        source="KITTI 2015 devkit",
        regional_labels={region: f"Fl-{region}" for region in ("all", "noc", "occ", "bg", "fg")},
    ),
    *map(_create_outlier_metric, (1, 2)),
    _create_outlier_metric(
        3, regional_labels={"noc": "Out-Noc", "all": "Out-All"}, rule="Out-Noc and Out-All are Out-3 in noc and in all."
    ),
    *map(_create_outlier_metric, (4, 5)),
    Metric(
        name="wauc",
        label="WAUC",
        unit="%",
        better="higher",
        needs=("accuracy", "pixels"),
        ratio=_create_percentage("accuracy"),
        formula=r"\Sigma_i w_i P(e \le i / 20) / \Sigma_i w_i",
        meaning="Weighted percentage of pixels within 100 thresholds up to 5 px; the weight w falls from 1 to 0.01.",
        source="Richter et al. 2017",
    ),
    Metric(
        name="aae",
        label="AAE",
        unit="degrees",
        better="lower",
        needs=("angle", "pixels"),
        ratio=create_mean("angle"),
        formula=r"\mathrm{mean}(\angle((u, v, 1), (u_t, v_t, 1)))",
        meaning="Mean angular error.",
        source="Baker et al. 2011",
    ),
    Metric(
        name="zero_epe",
        label="Zero flow's EPE",
        unit="px",
        better="",
        needs=("motion", "pixels"),
        ratio=create_mean("motion"),
        formula=r"\mathrm{mean}(g)",
        meaning="The EPE of predicting no motion, which is the reference scale for an EPE.",
        source=_FLOWKIT,
    ),
    Metric(
        name="nepe",
        label="NEPE",
        unit="%",
        better="lower",
        needs=("relative", "pixels"),
        ratio=_create_percentage("relative"),
        formula=r"\mathrm{mean}(e / (g + \epsilon))",
        meaning="Mean error relative to the true speed. Still pixels dominate it.",
        source="Lin et al. 2025 (MCFormer)",
    ),
    Metric(
        name="relative_epe",
        label="Relative EPE",
        unit="%",
        better="lower",
        needs=("error", "motion"),
        ratio=_create_percentage("error", "motion"),
        formula=r"\Sigma e / \Sigma g",
        meaning="Total error over total motion. It stays finite where fluid is still.",
        source=_FLOWKIT,
    ),
    *map(_create_bias_metric, "uv"),
    *map(_create_random_error_metric, "uv"),
    Metric(
        name="yield",
        label="Yield",
        unit="%",
        better="higher",
        needs=("predicted", "offered"),
        ratio=_create_percentage("predicted", "offered"),
        formula=r"n_{\mathrm{predicted}} / n",
        meaning="Percentage of window vectors marked valid; for dense flow, of the scored pixels that were "
        "predicted before holes were filled.",
        source="KITTI devkit",
    ),
    Metric(
        name="mci",
        label="MCI",
        unit="intensity²",
        better="lower",
        needs=("residual", "area"),
        ratio=create_mean("residual", "area"),
        formula=r"\mathrm{mean}(m\,(I_1 - W)^2)",
        meaning="Squared 0–255 difference between frame 1 and the warped frame 2, W; m drops pixels where W is black.",
        rule="A low MCI is not accuracy.",
        source="Ranjan et al. 2019",
        needs_frames=True,
        needs_ground_truth=False,
    ),
    Metric(
        name="mci_dropped",
        label="Dropped from MCI",
        unit="%",
        better="",
        needs=("dropped", "area"),
        ratio=_create_percentage("dropped", "area"),
        formula=r"P(m = 0)",
        meaning="Percentage of pixels that add nothing to MCI because they warp to black.",
        source=_FLOWKIT,
        needs_frames=True,
        needs_ground_truth=False,
    ),
    Metric(
        name="displacement",
        label="Mean displacement",
        unit="px",
        better="",
        needs=("travel", "predicted"),
        ratio=create_mean("travel", "predicted"),
        formula=r"\mathrm{mean}(\sqrt{u^2 + v^2})",
        meaning="Mean length of the method's valid vectors.",
        source=_FLOWKIT,
    ),
    Metric(
        name="median_test",
        label="Median test outliers",
        unit="%",
        better="lower",
        needs=("spurious", "tested"),
        ratio=_create_percentage("spurious", "tested"),
        formula=r"P(\sqrt{r_u^2 + r_v^2} > 2)",
        meaning="Percentage of valid vectors that deviate from their 3×3 neighbours. A component's r is its distance "
        "from their median, over their median distance plus 0.1 px. Any smooth field passes, even a wrong one.",
        source="Westerweel and Scarano 2005",
    ),
    Metric(
        name="divergence",
        label="RMS divergence",
        unit="1/frame",
        better="lower",
        needs=("divergence_squared", "differentiated"),
        ratio=_create_root_mean("divergence_squared", "differentiated"),
        formula=r"\sqrt{\mathrm{mean}((\partial u / \partial x + \partial v / \partial y)^2)}",
        meaning="By central differences on the method's grid, so a finer grid gives more. It is 0 only for a "
        "plane, incompressible flow.",
        source=_FLOWKIT,
        poolable=False,
    ),
    Metric(
        name="peak_locking",
        label="Peak locking",
        unit="%",
        better="",
        needs=("near_whole", "varied"),
        ratio=_create_percentage("near_whole", "varied"),
        formula=r"P(|u - \mathrm{round}(u)| < 0.25)",
        meaning="Percentage of components within 0.25 px of an integer; 50 % without locking. A pair's u or v counts "
        "only if its quartiles are 0.7 px apart or more, and only where it is 0.5 px or more.",
        source=_FLOWKIT,
        always_pooled=True,
    ),
    _create_ranking_metric(
        "ause",
        "AUSE",
        "lower",
        formula=r"|\int S - \int O| / (\mathrm{mean}(e) + 10^{-6})",
        meaning="Area between the sparsification curve S and its oracle O, in 50 steps. It is not bounded by 1.",
        source=_U2FLOW,
        rule=_U2FLOW_RULE,
    ),
    _create_ranking_metric(
        "spearman",
        "Spearman",
        "higher",
        formula=r"\mathrm{corr}(\mathrm{rank}\,\sigma, \mathrm{rank}\,e)",
        meaning="Rank correlation of uncertainty and error, with ties at their average rank.",
        source=_U2FLOW,
    ),
    _create_ranking_metric(
        "aurg",
        "AURG",
        "higher",
        formula=r"(\int C - \int S) / (\mathrm{mean}(e) + 10^{-6})",
        meaning="Area by which the sparsification curve S lies below C, that of a constant uncertainty.",
        source=f"after {_POGGI}",
        rule=_U2FLOW_RULE,
    ),
    _create_ranking_metric(
        "ause_poggi",
        "Poggi's AUSE",
        "lower",
        unit="px",
        formula=r"\int S - \int O",
        meaning="Area between the sparsification curve S and its oracle O, not divided by the EPE.",
        source=_POGGI,
        rule=_POGGI_RULE,
    ),
    _create_ranking_metric(
        "aurg_poggi",
        "Poggi's AURG",
        "higher",
        unit="px",
        formula=r"\mathrm{mean}(e) - \int S",
        meaning="Area by which the sparsification curve S lies below the EPE.",
        source=_POGGI,
        rule=_POGGI_RULE,
    ),
    _create_ranking_metric(
        "auroc",
        "AUROC",
        "higher",
        formula=r"P(\sigma_{\mathrm{outlier}} > \sigma_{\mathrm{inlier}})",
        meaning="Probability that an Fl outlier is more uncertain than an inlier, with ties counting half.",
        source="Mann and Whitney 1947",
    ),
    Metric(
        name="nll",
        label="NLL",
        unit="nats",
        better="lower",
        needs=("log_loss", "pixels"),
        ratio=create_mean("log_loss"),
        formula=r"\mathrm{mean}(-\log p(d))",
        meaning="Mean negative log-likelihood of a component's error d, under the stated distribution.",
        source=_FLOWKIT,
        rule="NLL is that of one component's error.",
        always_pooled=True,
        uncertainty_kinds=SIZED_KINDS,
    ),
    Metric(
        name="auce",
        label="AUCE",
        unit="",
        better="lower",
        needs=("levels",),
        ratio=_compute_calibration_error,
        formula=r"\mathrm{mean}_p\,|\mathrm{coverage}(p) - p|",
        meaning="Mean gap between p = 0.01 … 0.99 and the fraction of error components in the central interval of "
        "probability p.",
        source="after Gustafsson et al. 2020",
        poolable=False,
        always_pooled=True,
        uncertainty_kinds=SIZED_KINDS,
    ),
    Metric(
        name="occlusion_f1",
        label="Occlusion F1",
        unit="",
        better="higher",
        needs=("occlusion_f1",),
        ratio=_create_pair_mean("occlusion_f1"),
        formula=r"2\,n_{\mathrm{both}} / (n_{\mathrm{predicted}} + n_{\mathrm{true}})",
        meaning="F1 of the predicted occlusion map, with occluded pixels as the positives.",
        source="Hur and Roth 2019 (IRR)",
        poolable=False,
        required_option="occlusion",
    ),
    Metric(
        name="fb_error",
        label="Forward–backward error",
        unit="px",
        better="lower",
        needs=("fb_error",),
        ratio=_create_pair_mean("fb_error"),
        formula=r"\mathrm{mean}(|f(x) + b(x + f(x))|)",
        meaning="Distance from its start at which a pixel ends after the flow f and the backward flow b, where f stays "
        "in the image. Occluded pixels count.",
        source=_FLOWKIT,
        rule="Forward–backward error measures consistency, not accuracy: zero flow has none.",
        poolable=False,
        required_option="backward",
        needs_ground_truth=False,
    ),
    Metric(
        name="runtime",
        label="Runtime",
        unit="ms",
        better="lower",
        needs=("runtime",),
        ratio=_create_pair_mean("runtime"),
        formula=r"\mathrm{mean}(t)",
        meaning="Time t for each pair from the model's call until its output is in host memory, after a warm-up.",
        source=_FLOWKIT,
        rule="Runtime is comparable only on one device and at one batch size.",
        poolable=False,
        needs_ground_truth=False,
    ),
    Metric(
        name="within_sigma",
        label="Within 1σ",
        unit="%",
        better="",
        needs=("within_sigma", "pixels"),
        ratio=_create_percentage("within_sigma"),
        formula=r"P(|d| \le \sigma)",
        meaning="Percentage of error components d within one sigma; 68.3 % if Gaussian.",
        source=_FLOWKIT,
        uncertainty_kinds=GAUSSIAN_KINDS,
    ),
    Metric(
        name="within_2sigma",
        label="Within 2σ",
        unit="%",
        better="",
        needs=("within_2sigma", "pixels"),
        ratio=_create_percentage("within_2sigma"),
        formula=r"P(|d| \le 2\sigma)",
        meaning="Percentage of error components d within two sigma; 95.4 % if Gaussian.",
        source=_FLOWKIT,
        uncertainty_kinds=GAUSSIAN_KINDS,
    ),
]
METRICS = {metric.name: metric for metric in _RECORDS}
