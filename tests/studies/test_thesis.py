import numpy as np
import pytest

from vipc.errors import InputError
from vipc.generalized.random_systems import random_system
from vipc.generalized.tuning.tuner import TuningError
from vipc.outputs.figures import render
from vipc.studies import Options, reproduce, thesis_costs


def test_the_ensemble_is_mostly_unstable_and_redraws_deficient_gains():
    rng = np.random.default_rng(0)
    draws = [random_system(1, 3, 2, rng) for _ in range(20)]
    assert sum(draw.redrawn for draw in draws) > 0
    for plant, _ in draws:
        assert np.linalg.matrix_rank(plant.D - plant.C @ np.linalg.solve(plant.A, plant.B)) == 3
        assert {noise.relative_degree for noise in plant.process_noise + plant.measurement_noise} == {3}
    assert sum(np.linalg.eigvals(random_system(3, 1, 0, rng).plant.A).real.max() > 0 for _ in range(20)) >= 14


def test_comparison_1_converges_like_one_over_the_rate_only_with_the_substitution():
    report = reproduce("comparison-1")
    rows = report.tables[0].rows
    assert rows[0]["lqg_cost"] == pytest.approx(16.48528137)
    assert rows[-2]["excess"] / rows[-1]["excess"] == pytest.approx(10, rel=0.01)
    assert all(row["cost_without_substitution"] == np.inf for row in rows)
    assert len(report.figures["convergence"]().axes) == 2


def test_comparison_2_resumes_and_counts_failures_as_infinite(tmp_path, monkeypatch):
    def run(systems, progress=lambda done, total: None):
        settings = {"systems": systems, "states": 1, "cases": "siso"}
        return reproduce("comparison-2", Options(settings, out=tmp_path, progress=progress))

    def fail(*arguments, **keywords):
        raise TuningError

    (first,) = run(1).tables[0].rows
    assert 1 < first["median"] < 1.05
    monkeypatch.setattr(thesis_costs, "tune_generalized", fail)
    steps = []
    report = run(3, lambda *step: steps.append(step))
    (row,) = report.tables[0].rows
    assert steps == [(1, 3), (2, 3), (3, 3)]
    assert (row["systems"], row["stable"], row["median"], row["best"]) == (3, 1, np.inf, first["median"])
    assert render(report.figures["figure-4-1"](), "png").startswith(b"\x89PNG")


def test_an_unknown_case_lists_the_valid_ones():
    with pytest.raises(InputError, match="siso, mimo, siso-5"):
        reproduce("comparison-2", Options({"cases": "simo"}))


def test_under_gaussian_noise_a_better_noise_model_costs_less():
    rows = reproduce("smooth-noise", Options({"states": 1})).tables[0].rows
    white, coarse, _, fine, _ = (row["median"] for row in rows)
    assert 1 <= fine < coarse < white
    assert all(row["median"] >= 1 for row in rows)
