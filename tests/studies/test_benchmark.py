import tomllib
from importlib.resources import files

import pytest

import vipc
from vipc.studies import Options, reproduce
from vipc.studies.benchmark import ROWS, SHIPPED
from vipc.studies.benchmark_scenarios import CONDITIONS, PLANTS


def test_settings_ship_for_every_row():
    shipped = tomllib.loads((files("vipc.studies") / SHIPPED).read_text("utf-8"))
    cells = {
        (plant, condition, row)
        for plant in shipped
        for condition in shipped[plant]
        for row in shipped[plant][condition]
    }
    assert cells == {(plant, condition, row) for plant in PLANTS for condition in CONDITIONS for row in ROWS}


def test_the_summary_follows_from_the_rows():
    settings = {"plants": "mass-spring-damper", "conditions": "saturation", "seeds": 1}
    rows, duels = (table.rows for table in reproduce("benchmark", Options(settings)).tables)
    mae = {row["controller"]: row["mae"] for row in rows}
    assert mae.keys() == ROWS.keys()
    assert duels[0]["ratio"] == mae[duels[0]["variational"]] / mae[duels[0]["classical"]] < 0.5


def test_an_unknown_condition_is_named():
    with pytest.raises(vipc.VipcError, match="Did you mean 'noisy'"):
        reproduce("benchmark", Options({"conditions": "noise"}))


@pytest.mark.parametrize(
    ("study", "better", "worse"),
    [
        ("saturation", "planning", "lqg, tuned"),
        ("wrong-model", "adaptive", "lqg-disturbance, tuned"),
        ("failing-sensor", "unbiased, learning", "unbiased"),
    ],
)
def test_each_scenario_shows_its_effect(study, better, worse):
    rows = reproduce(study, Options({"budget": 10, "seeds": 1})).tables[0].rows
    mae = {row["controller"].rstrip("*"): row["mae"] for row in rows}
    assert mae[better] < 0.7 * mae[worse]
