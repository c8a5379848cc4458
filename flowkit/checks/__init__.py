"""Pitfall checks: verdicts that are computed from a results Dataset, or from a slice of one."""

from flowkit.checks import diagnostics, general, human, piv, uncertainty  # noqa: F401  (registers their checks)
from flowkit.checks.general import check_across
from flowkit.checks.registry import CHECKS, Verdict, check, get_badge_text, verdict

__all__ = ["CHECKS", "Verdict", "check", "check_across", "get_badge_text", "verdict"]
