import csv
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vipc as package
from vipc.controllers.registry import BUILT_IN
from vipc.studies import STUDIES

ROOT = Path(__file__).parents[2]
QUICK = ("--set", "duration=2", "--set", "dt=0.01", "--reference", "sin(t)")
JSON = ("--format", "json")


def test_the_default_is_the_papers_table_with_lqg(vipc):
    rows = {(row["reference"], row["controller"]): row for row in vipc("compare", *JSON).rows}
    assert len(rows) == 8
    assert rows["sin(t)", "reactive"]["mae"] == pytest.approx(0.452, rel=0.1)
    assert rows["sin(0.3t)", "predictive"]["published_mae"] == 5.34e-2
    assert rows["sin(t)", "lqg"]["uses"] == "feedforward"
    assert {"env", "status", "action_rms", "action_peak"} <= rows["sin(t)", "lqg"].keys()
    text = " ".join(vipc("compare").out.split())
    for words in (
        "settled MAE",
        "peak action",
        "9.89e-05",
        "no gains, time step or duration",
        "dt = 0.001",
        "tau = 1",
    ):
        assert words in text


def test_set_reaches_the_plant_what_is_told_and_one_controller(vipc):
    changes = shlex.split(
        "--set Mass=2 --set nominal.mass=1 --set reactive.tau=.5 --set tau=3 --set initial_state=0.1,0"
    )
    rows = vipc("compare", *QUICK, *changes, "--controllers", "reactive,lqg", *JSON).rows
    env = package.make_env(
        "mass-spring-damper", mass=2, nominal={"mass": 1}, duration=2, dt=0.01, initial_state=[0.1, 0]
    )
    expected = [package.make_controller("reactive", env, tau=0.5), "lqg"]
    assert [row["mae"] for row in rows] == [package.simulate(env, each).mae for each in expected]
    assert "published_mae" not in rows[0]


def test_a_diverged_row_is_never_a_number_and_the_others_still_come(vipc):
    command = ("compare", *QUICK, "--controllers", "reactive,lqg", "--set", "tau=0.001")
    result = vipc(*command, *JSON)
    assert result.status == 0
    assert [(row["status"], row["mae"] is None) for row in result.rows] == [("diverged", True), ("ok", False)]
    assert next(csv.DictReader(io.StringIO(vipc(*command, "--format", "csv").out)))["mae"] == ""
    for format_name in ("table", "markdown", "latex"):
        line = next(
            line for line in vipc(*command, "--format", format_name).out.splitlines() if "reactive" in line
        )
        assert "diverged" in line


def test_a_narrow_terminal_cuts_no_number(vipc, monkeypatch):
    wide = vipc("compare", *QUICK).out
    monkeypatch.setenv("COLUMNS", "20")
    assert vipc("compare", *QUICK).out == wide


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("compare --set mas=2", "Did you mean 'mass'"),
        ("compare --set mass", "KEY=VALUE"),
        ("compare --set reactive.tao=2", "Did you mean 'tau'"),
        ("compare --set reactive.tau=-1", "tau must be positive"),
        ("compare --set pid.bandwidth=3", "'pid'"),
        ("compare --set dt=0", "dt must be positive"),
        ("compare --env pand", "Did you mean 'panda'"),
        ("compare --env missing.toml", "missing.toml"),
        ("compare --env Pendulum-v1", "your own loop"),
        ("compare --controllers lgq", "Did you mean 'lqg'"),
        ("compare --controllers lqg,lqg", "its own name"),
        ("compare --controllers nowhere:Thing", "Cannot load the plug-in"),
        ("compare --reference sin(", "Cannot read the reference"),
        ("compare --seeds 999999999", "2,000,000"),
        ("compare --jobs 0", "jobs"),
        ("compare --start 40", "Start earlier"),
        ("compare --baseline pid", "Unknown baseline"),
        ("compare --animate", "--out"),
        ("compare --budget 5", "--tune"),
        (
            "compare --env linear-system --set A=[[-1]] --set B=[[1]] --controllers reactive",
            "mechanical plant",
        ),
        ("analyze --range tao", "Did you mean 'tau'"),
        ("analyze --map tau --out x", "two settings"),
        ("analyze --env linear-system --set A=-1 --set B=1 --controllers mrac", "needs a mechanical plant"),
        ("tune --out one.toml", "one controller"),
        ("report .", "not a results folder"),
        ("reproduce table1", "Did you mean 'table-1'"),
        ("reproduce figure-1 --set targt=1", "Did you mean 'target'"),
        ("list controlers", "Did you mean 'controllers'"),
    ],
)
def test_bad_input_names_its_cause(vipc, command, words):
    result = vipc(*command.split())
    assert (result.status, result.out) == (2, "")
    assert words in result.err


def test_list_shows_all_that_is_registered_with_its_settings(vipc):
    rows = {row["name"]: row for row in vipc("list", *JSON).rows}
    assert {*BUILT_IN, *STUDIES, "mass-spring-damper", "panda", "iiwa"} <= rows.keys()
    assert not [name for name, row in rows.items() if "Cannot be loaded" in row["summary"]]
    assert "tau" in rows["reactive"]["settings"]
    assert "k_a per unit inertia" in vipc("list", "reactive").out


def test_the_paper_is_reproduced_with_its_five_figures(vipc):
    result = vipc("reproduce", "paper", "--out", "paper")
    assert "1/tau = 8 is unstable" in result.out
    assert len(list(Path("paper/plots").glob("figure-[1-5].p[dn][fg]"))) == 10
    assert len(list(Path("paper/trajectories").iterdir())) == 6
    bias = [row["belief to position"] for row in vipc("reproduce", "figure-1", *JSON).rows]
    assert bias == sorted(bias)
    assert bias[-1] > 100 * bias[0]


def test_out_saves_what_report_and_run_read_again(vipc):
    first = vipc(
        "compare",
        *QUICK,
        "--controllers",
        "lqg",
        "--set",
        "position_noise=1e-3",
        "--out",
        "a",
        "--animate",
        *JSON,
    )
    (trajectory,) = Path("a/trajectories").iterdir()
    with np.load(trajectory) as stored:
        assert np.abs(stored["position"] - stored["reference"]).mean() == first.rows[0]["mae"]
    with Image.open("a/animations/1-lqg.gif") as gif:
        assert gif.n_frames > 10
    assert vipc("report", "a", *JSON).rows == vipc("run", "a", "--out", "b", *JSON).rows == first.rows
    assert Path("a/plots/1-error.png").read_bytes() == Path("b/plots/1-error.png").read_bytes()


def test_a_urdf_gives_a_row_per_joint(vipc):
    pytest.importorskip("pybullet")
    command = (
        "compare",
        "--env",
        ROOT / "envs/scara.urdf",
        "--controllers",
        "lqg",
        "--set",
        "duration=0.5",
        *JSON,
    )
    (whole,), joints = vipc(*command).rows, vipc(*command, "--per-joint").rows
    assert len({row["joint"] for row in joints}) == len(joints) > 1
    assert np.mean([row["mae"] for row in joints]) == pytest.approx(whole["mae"])


def test_what_a_plug_in_prints_stays_out_of_the_result(vipc):
    Path("loud.py").write_text(
        "print('imported')\nclass Loud:\n    def __init__(self, task): pass\n"
        "    def reset(self): print('reset')\n    def __call__(self, observation): return [0.0]\n"
    )
    result = vipc("compare", *QUICK, "--controllers", "loud.py:Loud", *JSON)
    assert result.rows[0]["status"] == "ok"
    assert "imported" in result.err


def test_analyze_gives_the_numbers_of_the_python_call(vipc):
    rows = vipc(
        "analyze", "--reference", "sin(t)", "--controllers", "reactive,mrac", "--set", "tau=0.5", *JSON
    ).rows
    env = package.make_env("mass-spring-damper")
    report = package.analyze(env, package.make_controller("reactive", env, tau=0.5))
    assert (rows[0]["stable"], rows[0]["steady_state_mae"]) == (True, report.steady_state_mae)
    assert rows[1]["sensitivity_peak"] == package.analyze(env, "mrac").sensitivity_peak


def test_analyze_gives_ranges_and_draws_a_map(vipc, monkeypatch):
    monkeypatch.setattr("vipc.experiments.analyzed.MAP_POINTS", 3)
    more = shlex.split("--controllers reactive --range tau --map tau=0.01,1 --map action_rate --out a")
    assert "stable from" in vipc("analyze", *QUICK, *more).out
    assert {path.stem for path in Path("a/plots").iterdir()} == {
        f"1-reactive-{each}" for each in ("bode", "poles", "map")
    }


def test_tuned_settings_are_saved_and_accepted_by_compare(vipc):
    plant = (*QUICK, "--set", "duration=10")
    (row,) = vipc(
        "tune", *plant, "--controllers", "reactive", "--set", "belief_rate=20", "--budget", 40, *JSON
    ).rows
    assert row["settings"]["belief_rate"] == 20
    assert row["evaluations"] <= 40
    assert vipc("compare", *plant, "--controllers", row["file"], *JSON).rows[0]["mae"] == pytest.approx(
        row["mae"]
    )


def test_a_settings_file_can_stand_beside_the_controller_that_it_is_named_after(vipc):
    Path("lqg.toml").write_text('controller = "lqg"\nsettings.bandwidth = 2')
    rows = vipc("compare", *QUICK, "--controllers", "lqg,lqg.toml", *JSON).rows
    assert [row["controller"] for row in rows] == ["lqg", "lqg.toml"]
    assert rows[0]["mae"] < rows[1]["mae"]


def test_compare_tunes_every_row_with_one_budget_and_only_once(vipc, monkeypatch):
    monkeypatch.setattr("vipc.experiments.results.Results.save", lambda *arguments: None)
    command = (
        "compare",
        *QUICK,
        "--controllers",
        "reactive,pid",
        "--tune",
        "--budget",
        20,
        "--out",
        "a",
        *JSON,
    )
    first = vipc(*command)
    assert [row["budget"] for row in json.loads(first.out)["tables"]["tuning"]] == [20, 20]
    monkeypatch.setattr("vipc.experiments.tuned.tune", None)
    assert vipc(*command).rows == first.rows


def test_ctrl_c_during_tuning_keeps_the_best_so_far(vipc, monkeypatch):
    def interrupt(self, done, total):
        if done > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr("vipc.cli.terminal._Lines.__call__", interrupt)
    result = vipc("tune", *QUICK, "--controllers", "reactive,lqg", "--out", "tuned", *JSON)
    assert (result.status, [row["interrupted"] for row in result.rows]) == (130, [True])
    env = package.make_env("mass-spring-damper", dt=0.01, duration=2, reference=result.rows[0]["reference"])
    assert package.simulate(env, "tuned/reactive.toml").mae == pytest.approx(result.rows[0]["mae"])


@pytest.mark.parametrize(
    "command",
    [["compare"], ["compare", "--per-joint"], ["analyze"], ["tune", "--budget", "2", "--out", "tuned"]],
    ids=" ".join,
)
def test_every_table_says_when_a_row_is_at_its_action_limit(vipc, command):
    weak = [*command, *QUICK, "--controllers", "lqg,mrac", "--set", "action_limit=0.01"]
    assert all(row["saturation"] > 0.9 for row in vipc(*weak, *JSON).rows)
    for name in ("table", "markdown", "latex"):
        text = vipc(*weak, "--format", name).out
        assert "at limit" in text.partition("lqg")[0]
        assert re.search(r"lqg.* (9\d|100)\\?%", text)
