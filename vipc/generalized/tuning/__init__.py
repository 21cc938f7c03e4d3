"""Tuning of the generalized controller on its exact cost."""
