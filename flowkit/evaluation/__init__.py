"""Compute each pair's statistics in one pass, from files, from a model or in a validation loop."""
