import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vipc import limits
from vipc.errors import InputError
from vipc.references import Recording, Sinusoid, as_reference
from vipc.references.columns import Axis

TRUTH = Sinusoid([1, 0.3], [1, 3], 0.4)
CLEAN = "time,a,b\n0,0.5,-1\n0.5,0.75,2.25\n1.5,1,3\n"
ROWS = [[0.5, -1], [0.75, 2.25], [1, 3]]


def saved(folder, text):
    path = folder / "motion.csv"
    path.write_bytes(text.encode())
    return path


def rms_errors(recording):
    times = np.linspace(0, 9.9, 500)
    return np.sqrt(np.square(recording.sample(times) - TRUTH.sample(times)).mean(axis=(1, 2)))


def uneven(rows):
    return np.concatenate([[0], np.sort(np.random.default_rng(0).uniform(0, 10, rows - 2)), [10]])


def test_clean_data_stays_accurate():
    times = uneven(500)
    assert (rms_errors(Recording(times, TRUTH(times))) < [1e-7, 1e-5, 1e-3]).all()


def test_noise_is_smoothed_until_derivatives_are_usable():
    times = uneven(2000)
    noisy = TRUTH(times) + np.random.default_rng(1).normal(0, 0.01, (2000, 2))
    assert (rms_errors(Recording(times, noisy)) < [0.002, 0.02, 0.2]).all()


def test_the_stairs_of_an_encoder_are_not_motion():
    times = np.arange(10_001) / 1000
    assert (rms_errors(Recording(times, TRUTH(times).round(2))) < [0.002, 0.02, 0.2]).all()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "# " + CLEAN.replace(",", "  "),
        "Trial 3, left arm\nrate,100\n\n" + CLEAN.replace("\n", ",,\n,,\n"),
        CLEAN.partition("\n")[2],
        CLEAN.replace("time,a,b", "time,1,2"),
        CLEAN.replace("time,a,b", "Zeit,a,b"),
        ",t,a,b\n0,0,0.5,-1\n1,0.5,0.75,2.25\n2,1.5,1,3\n",
        "a,b,Time (s)\n0.5,-1,100\n0.75,2.25,100.5\n1,3,101.5\n",
        "t,a,b\nms,mm,m\n0,500,-1\n500,750,2.25\n1500,1000,3\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    path = saved(tmp_path, text)
    recording = as_reference(str(path), 2)
    np.testing.assert_allclose(recording([0, 0.5, 1.5]), ROWS)
    np.testing.assert_allclose(recording.sample(np.array([9.0]))[:, 0], [ROWS[-1], [0, 0], [0, 0]])
    assert (recording.end, str(recording)) == (1.5, str(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row holds"),
        ("time,a\n0,1\n", "two or more rows"),
        (CLEAN + "1.2,0,0\n", "backwards on line 5: 1.2 follows 1.5"),
        (CLEAN + "1.5,0,0\n", "repeats on line 5"),
        (CLEAN.replace("0.75", ""), "line 3, column 'a' has a gap"),
        (CLEAN.replace(",-1", ""), "line 2, column 'b' has a gap"),
        (CLEAN.replace("0,0.5", "start,0.5"), "line 2, column 'time' holds 'start'"),
        (CLEAN.replace("1.5", "#REF!"), "line 4, column 'time' holds '#REF!'"),
        (CLEAN.replace("2.25", "NaN"), "line 3, column 'b' holds 'NaN'"),
        (CLEAN.replace(".", ","), "line 2 has a value outside"),
        ("t;a\n0.5;1\n1,000;2\n", "mixes decimal marks"),
        ("t,a\n170000000000,1\n170000000010,1\n", "time_ms"),
    ],
)
def test_a_faulty_file_names_its_fault(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        as_reference(saved(tmp_path, text), 2)


def test_columns_named_after_the_joints_are_taken_by_name(tmp_path):
    path = saved(tmp_path, "t,Elbow (deg),note,shoulder\n0,180,start,1\n1,90,,2\n")
    np.testing.assert_allclose(as_reference(path, 2, axes=[Axis("shoulder"), Axis("elbow")])(0), [1, np.pi])


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        as_reference(tmp_path / "motion.csv")
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(InputError, match="at most 10"):
        as_reference(saved(tmp_path, CLEAN), 2)


PIECES = [*',;\t\n\r" #.-012t\0', "1e29", "1e-300", "nan", "0,1\n", "1,2\n", "time,a\n"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=15).map("".join), st.sampled_from(["", CLEAN]))
def test_any_file_gives_a_recording_or_an_input_error(tmp_path_factory, text, table):
    try:
        recording = Recording.from_csv(saved(tmp_path_factory.getbasetemp(), text + table))
    except InputError:
        return
    assert np.isfinite(recording(0.0)).all()
