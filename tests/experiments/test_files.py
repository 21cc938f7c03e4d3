"""Experiment files, plant descriptions and settings files."""

import contextlib

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vipc
from vipc.errors import InputError
from vipc.experiments.files import KEYS

EXPERIMENT = """
envs = ["plants/rig.toml", { env = "mass-spring-damper", name = "light", mass = 0.5 }]
controllers = ["gains.toml", { controller = "lqg", name = "slow", bandwidth = 3 }]
references = ["sin(2t)", { kind = "step", target = 0.1 }]
seeds = 2

[set]
duration = 0.5
dt = 0.01

[conditions.plain]
[conditions.pushed]
imperfections = [{ kind = "push", force = 1 }]
slow.bandwidth = 4

[grid]
nominal.mass = [1, 2]
gains.tau = { from = 0.25, to = 1, count = 3 }
"""
PLANT = """
env = "mass-spring-damper"
position_noise = { kind = "gaussian", deviation = 1e-3, smoothness = 0.05 }
[nominal]
damping = 0
[[imperfections]]
kind = "friction"
viscous = 0.2
"""
GAINS = 'controller = "reactive"\n[settings]\naction_rate = 100\n'


@pytest.fixture
def write(tmp_path):
    def written(change=str, encoding="utf-8"):
        (tmp_path / "plants").mkdir(exist_ok=True)
        for name, text in {"study.toml": EXPERIMENT, "plants/rig.toml": PLANT, "gains.toml": GAINS}.items():
            (tmp_path / name).write_bytes(change(text).encode(encoding))
        return tmp_path / "study.toml"

    return written


def contents(path):
    return [
        (case.labels, case.scenario.arguments, case.settings) for case in vipc.load_experiment(path).cases
    ]


def test_a_file_crosses_all_that_it_names(write):
    frame = vipc.run_experiment(write())
    assert len(frame) == 2 * 2 * 2 * 2 * (3 + 1)
    assert set(frame.status) == {"ok"}
    assert set(frame["grid.tau"].dropna()) == {0.25, 0.5, 1}
    env = vipc.make_env(
        "mass-spring-damper",
        reference="sin(2t)",
        duration=0.5,
        dt=0.01,
        position_noise=vipc.GaussianNoise(1e-3, 0.05),
        nominal={"damping": 0, "mass": 2},
        imperfections=[vipc.Friction(0.2), vipc.Push(1)],
    )
    maes = [vipc.simulate(env, vipc.make_controller("lqg", env, bandwidth=4), seed).mae for seed in (0, 1)]
    row = frame.query("env == 'rig' and condition == 'pushed, nominal.mass=2' and controller == 'slow'").iloc[
        0
    ]
    assert row.mae == pytest.approx(sum(maes) / 2, rel=1e-12)


def test_files_as_people_save_them_mean_the_same(write):
    def shouted(text):
        for key in (
            "envs",
            "env =",
            "controller ",
            "[set]",
            "[settings]",
            "duration",
            "action_rate",
            "from",
            "mass = 0",
        ):
            text = text.replace(key, key.upper())
        return text.replace("\n", "\r\n\r\n")

    assert contents(write()) == contents(write(shouted, "utf-8-sig"))


def test_matrices_keep_their_case(tmp_path):
    (tmp_path / "lag.toml").write_text('ENV = "Linear-System"\nA = [[-2]]\nb = [[3]]\n')
    assert vipc.make_env(tmp_path / "lag.toml").unwrapped.task.model.B.tolist() == [[3]]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seeds", "seed", ["study.toml", "'seed'", "Did you mean 'seeds'"]),
        ("duration", "duraton", ["study.toml", "'duraton'", "Did you mean 'duration'"]),
        ("bandwidth = 3", "bandwith = 3", ["study.toml", "Did you mean 'bandwidth'"]),
        ("position_noise", "positon_noise", ["rig.toml", "Did you mean 'position_noise'"]),
        ("viscous", "viscus", ["rig.toml", "Did you mean 'viscous'"]),
        ("action_rate", "acton_rate", ["gains.toml", "Did you mean 'action_rate'"]),
        ("[settings]", "[setting]", ["gains.toml", "Did you mean 'settings'"]),
        ('\nenv = "', '\nevn = "', ["rig.toml", "'evn'", "Did you mean 'env'"]),
        ('controller = "lqg', 'controler = "lqg', ["study.toml", "Did you mean 'controller'"]),
        ("dt = 0.01", "dt = 0,01", ["study.toml", "line 9", "'dt = 0,01'"]),
        ("dt = 0.01", "dt = 0.01\nDT = 1", ["given twice"]),
        ("dt = 0.01", "seeds = 3", ["Move it above"]),
        ("seeds = 2", "format = 2", ["format = 2"]),
        ("count = 3", "count = 1000000", ["limit is 1,000,000"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(write, old, new, words):
    with pytest.raises(InputError) as raised:
        vipc.run_experiment(write(lambda text: text.replace(old, new)))
    assert all(word in str(raised.value) for word in words), raised.value


def test_a_saved_plug_in_loads_from_any_folder(spring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept").mkdir()
    env = vipc.make_env("mass-spring-damper")
    vipc.save_controller(vipc.make_controller("spring.py:Spring", env, gain=2.0), "kept/spring.toml")
    monkeypatch.chdir("kept")
    assert vipc.make_controller("spring.toml", env).gain == 2


WORDS = st.sampled_from(
    [
        "env",
        "controller",
        "name",
        "kind",
        "lqg",
        "reactive",
        "tau",
        "mass",
        "nominal",
        "reference",
        "imperfections",
        "push",
        "force",
        "step",
        "from",
        "to",
        "count",
        "log",
        "settings",
        "tuning",
        "format",
        "position_noise",
        "filter",
        "linear-system",
        "A",
        "B",
        "reactive.tau",
        "x.toml",
        "x.csv",
        "x.py:y",
        ":",
        ".",
    ]
)
VALUES = st.recursive(
    WORDS
    | st.text(max_size=3)
    | st.integers(-1, 3)
    | st.sampled_from([0.5, float("nan"), float("inf"), 10**18])
    | st.booleans()
    | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
fuzzed = settings(
    max_examples=120, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@fuzzed
@given(changes=st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
def test_any_experiment_file_loads_or_gets_a_message(tmp_path, changes):
    (tmp_path / "fuzz.toml").write_text(tomli_w.dumps({"controllers": ["reactive"]} | changes), "utf-8")
    with contextlib.suppress(vipc.VipcError):
        assert vipc.load_experiment(tmp_path / "fuzz.toml").cases


@fuzzed
@given(
    key=st.sampled_from(
        [
            "env",
            "mass",
            "nominal",
            "reference",
            "imperfections",
            "position_noise",
            "initial_state",
            "observe_reference",
        ]
    ),
    value=VALUES,
)
def test_any_plant_description_loads_or_gets_a_message(tmp_path, key, value):
    (tmp_path / "fuzz.toml").write_text(tomli_w.dumps({"env": "mass-spring-damper", key: value}), "utf-8")
    with contextlib.suppress(vipc.VipcError):
        assert vipc.make_env(tmp_path / "fuzz.toml").reset(seed=0)[0].ndim == 1


@fuzzed
@given(
    changes=st.dictionaries(
        st.sampled_from(["controller", "settings", "format"]), VALUES | st.fixed_dictionaries({"tau": VALUES})
    ),
    junk=st.just(b"") | st.binary(max_size=4),
)
def test_any_settings_file_loads_or_gets_a_message(tmp_path, changes, junk):
    (tmp_path / "fuzz.toml").write_bytes(tomli_w.dumps({"controller": "reactive"} | changes).encode() + junk)
    with contextlib.suppress(vipc.VipcError):
        assert vipc.make_controller(
            tmp_path / "fuzz.toml", vipc.Task(vipc.MassSpringDamperModel(1, 1, 0), "0", 0.01)
        ).settings
