"""Closed-loop runs, sweeps and their metrics."""
