"""The badge text of the registered checks."""

from flowkit.checks import CHECKS


def test_every_check_has_badge_text():
    assert all(check.badge for check in CHECKS.values())
