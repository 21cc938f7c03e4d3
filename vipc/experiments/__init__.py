"""Describing comparisons, running them, and storing their runs."""
