"""Comparisons, their files and reports, and the published studies."""
