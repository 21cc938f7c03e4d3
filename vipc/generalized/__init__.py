"""Active inference in generalized coordinates, after Coehoorn (2021)."""
