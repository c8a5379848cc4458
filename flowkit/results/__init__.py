"""The results Dataset, and the scores that are computed from it."""
