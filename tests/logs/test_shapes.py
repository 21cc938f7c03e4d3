"""The same ten seconds of motion, as different tools write it."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import vipc
from vipc.errors import InputError
from vipc.logs.log import Log
from vipc.references.columns import Axis

T = np.arange(1001) / 100
X, Y = np.sin(T), 0.5 * np.cos(T)
MS, NS = np.arange(1001) * 10, 1_700_000_000_250_000_000 + np.arange(1001) * 10_000_000
ARM = [Axis("shoulder", "angle"), Axis("elbow", "angle")]
MIDNIGHT = pd.Timestamp("2024-03-31 23:59:55") + pd.to_timedelta(MS, "ms")
ARRIVAL = MIDNIGHT.strftime("%H:%M:%S.%f").str[:-3]


def rows(form, *columns):
    return "".join(form.format(*row) + "\n" for row in zip(*columns, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return tmp_path / "log.csv"

    return save


def assert_motion(recording, *columns, tolerance=1e-3):
    assert recording.end == pytest.approx(10, abs=tolerance)
    np.testing.assert_allclose(recording(T), np.transpose(columns), atol=tolerance)


@pytest.mark.parametrize(
    ("name", "per_second"),
    [
        *((name, 1e3) for name in ("timeMs", "millis", "millis()", "TIMEMS", "Time [msec]", "ms", "t / ms")),
        *((name, 1e6) for name in ("TimeUS", "time_usec", "micros", "Time (\u03bcs)", "Zeit [\u00b5s]")),
        *((name, 1e9) for name in ("time_nsec", "#timestamp [ns]", "Time in nanoseconds")),
        ("Time (microseconds)", 1e6),
        ("Elapsed (min)", 1 / 60),
        ("time_h", 1 / 3600),
        ("% time", 1),
        ("Sample time", 1),
    ],
)
def test_units_of_time(saved, name, per_second):
    assert_motion(vipc.Recording.from_csv(saved(f"{name},x\n" + rows("{},{}", (12 + T) * per_second, X))), X)


@pytest.mark.parametrize(
    ("name", "per_unit"),
    [
        *(
            (name, 180 / np.pi)
            for name in ("angleDeg", "x (degree)", "q1Deg", "ANGLEDEG", "x [°]", "x_deg_raw")
        ),
        *((name, 1e3) for name in ("x (millimeters)", "X_MM", "mm", "x in mm", "x (mrad)")),
        *((name, 1) for name in ("x(t)", "q[0]", "joint_a", "min_angle", "Rev1", "x_min", "force (Nm)", "T")),
        ("x (um)", 1e6),
        ("x (in)", 1 / 0.0254),
        ("x (rev)", 0.5 / np.pi),
        ("speed (rpm)", 30 / np.pi),
        ("speed (deg/s)", 180 / np.pi),
        ("speed_mm_s", 1e3),
    ],
)
def test_units_of_values(saved, name, per_unit):
    assert_motion(vipc.Recording.from_csv(saved(f"time,{name}\n" + rows("{},{}", T, X * per_unit))), X)


SHAPES = {
    "rostopic": "%time,field.data\n" + rows("{},{}", NS, X),
    "rostopic in simulated time": "%time,field.data\n" + rows("{},{}", (12 + T) * 1e9, X),
    "seconds and nanoseconds": "sec,nanosec,x\n" + rows("{},{},{}", NS // 10**9, NS % 10**9, X),
    "Unix nanoseconds": "timestamp,x\n" + rows("{},{}", NS, X),
    "Unix milliseconds": "timestamp,x\n" + rows("{},{}", NS // 10**6, X),
    "two clocks": "time_s,time_ms,dt_ms,x\n" + rows("{},{},10,{}", T, MS, X),
    "pandas without names": pd.DataFrame(np.c_[12 + T, X]).to_csv(index=False),
    "pandas without names, from zero": pd.DataFrame(np.c_[T, X]).to_csv(index=False),
    "pandas with an index and no names": pd.DataFrame(np.c_[T, X]).to_csv(),
    "pandas with an index": pd.DataFrame({"Zeit": T, "x": X}).to_csv(),
    "pandas saved twice": pd.DataFrame({"Unnamed: 0": range(1001), "t": T, "x": X}).to_csv(),
    "pandas indexed by time": pd.Series(X, T).to_csv(),
    "pandas with dates": pd.Series(X, MIDNIGHT, name="x").to_csv(),
    "pandas with a zone": pd.Series(
        X, (MIDNIGHT - pd.Timedelta("23h")).tz_localize("UTC").tz_convert("CET")
    ).to_csv(),
    "pandas with durations": pd.Series(X, pd.to_timedelta(MS, "ms")).to_csv(),
    "ISO": "timestamp,x\n" + rows("{}Z,{}", map(pd.Timestamp.isoformat, MIDNIGHT), X),
    "date and time apart": "Date;Time;x\n" + rows("{};{};{}", MIDNIGHT.strftime("%d.%m.%Y"), ARRIVAL, X),
    "American date": "Time,x\n" + rows("{},{}", MIDNIGHT.strftime("%m/%d/%Y %I:%M:%S.%f %p"), X),
    "time of day": "Time;x\n" + rows("{};{}", ARRIVAL, X).replace(".", ","),
    "afternoon": "Time,x\n" + rows("{},{}", MIDNIGHT.strftime("%I:%M:%S.%f %p"), X),
    "minutes and seconds": "Time,x\n" + rows("{},{}", ARRIVAL.str[3:], X),
    "remarks": "note,t,x,Comment\n"
    + rows("{},{},{},", ["start, slowly".replace(",", ""), *[""] * 1000], T, X),
    "title": "Time step,0.01\nStart time,12:00:00\n\nZeit,x\n" + rows("{},{}", T, X),
    "title without a header": "Sample time (ms),10\n" + rows("{},{}", T, X),
    "row of units": "Trial,left\nt,x\n[ms],[mm]\n" + rows("{},{}", MS, 1e3 * X),
    "numbered rows": "#,t,x\n" + rows("{},{},{}", range(1, 1002), T, X),
    "with its velocity": "t,position,velocity\n" + rows("{},{},{}", T, X, 2 * Y),
    "sketch": "Booting...\nmillis,x\nReady\n" + rows("{},{:.4f}", MS, X) + "100",
    "sketch with labels": "Ready\n" + rows("millis:{},angle_deg:{:.3f}", MS, np.degrees(X)),
    "sketch with spaced labels": rows("Time (ms): {}  x = {:.4f}", MS, X),
    "serial monitor": rows("{} -> {:.4f}", ARRIVAL, X),
    "serial monitor with a header": "23:59:54.000 -> ms,x\n" + rows("{} -> {},{:.4f}", ARRIVAL, MS, X),
    "thousands": "time_ms,x\n" + rows('"{:,.1f}",{}', MS, X),
    "thousands with decimal commas": "time_ms;x\n"
    + rows("{:_.1f};{}", MS, X).replace(".", ",").replace("_", "."),
    "spreadsheet days": "time (days),x\n" + rows("{},{}", 45000 + T / 86400, X),
    "serial monitor with the sketch's clock": rows("{} -> {},{:.4f}", ARRIVAL, 500 + MS, X),
    "units after the values": rows("Time: {} ms, Distance: {:.2f}cm", MS, 100 * X),
    "units in cells of their own": rows("{} ms {:.2f} cm", MS, 100 * X),
    "messages": "time_s,x (cm)\nReady, go\n" + rows("{},{}", T, 100 * X) + "Done.\n",
    "a third row of the header": "TIMESTAMP,x\nTS,cm\n,Smp\n" + rows("{},{}", MIDNIGHT, 100 * X),
    "a comment with commas": "# t,x_cm\n" + rows("{} {}", T, 100 * X),
    "a comment with spaces": "# time [ms]  x [cm]\n" + rows("{} {}", MS, 100 * X),
    "a clock that starts over": "micros,x\n" + rows("{},{}", (1000 * MS - 10**6) % 2**32, X),
    "a stamped ROS 2 message": rows("{},{},map,{}", NS // 10**9, NS % 10**9, X),
    "a ROS array": "%time,field.layout.data_offset,field.data0\n" + rows("{},0,{}", NS, X),
    "joined frames": ",t,x\n" + rows("{},{},{}", np.arange(1001) % 500, T, X),
    "a rising temperature": "T,time_s,x\n" + rows("{},{},{}", 20 + 2 * T, T, X),
    "rows written twice": "t,x\n" + rows("{0},{1}\n{0},{1}", T, X),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(saved, shape):
    assert_motion(vipc.as_reference(saved(SHAPES[shape])), X)


JOINT_STATE = "name0,name1,name2,position0,position1,position2,velocity0,velocity1,velocity2"
NAMED = {
    "rostopic": "%time,field.header.seq,field.header.stamp,field.header.frame_id,field."
    + JOINT_STATE.replace(",", ",field.")
    + "\n"
    + rows("{},{},{},,elbow,wrist,shoulder,{},0,{},9,9,9", NS + MS % 70 * 10**5, MS, NS, Y, X),
    "ros2 topic echo": rows("{},{},base,elbow,shoulder,{},{},9,9,9,9", NS // 10**9, NS % 10**9, Y, X),
    "PlotJuggler": "__time,/joint_states/elbow/position,/joint_states/elbow/velocity,"
    + "/imu/x,/arm/shoulder/position\n"
    + rows("{0},{1},9,,{2}\n{3},,,1,", 1.7e9 + T, Y, X, 1.7e9 + T + 0.004),
    "units": "elbowDeg,T,Shoulder (rad),shoulder torque (Nm),time\n"
    + rows("{},20,{},3,{}", np.degrees(Y), X, T),
    "serial monitor": rows("{} -> {:.4f},{:.4f}", ARRIVAL, X, Y),
    "by order": "t,q1,q2,dq1,dq2\n" + rows("{},{},{},9,9", T, X, Y),
}


@pytest.mark.parametrize("shape", NAMED)
def test_joints_are_found_by_name(saved, shape):
    assert_motion(vipc.as_reference(saved(NAMED[shape]), 2, axes=ARM), X, Y)


def test_a_joints_name_is_neither_a_unit_nor_part_of_another(saved):
    axes = [Axis("rev", "angle"), Axis("rev_1", "angle"), Axis("rev_10", "angle")]
    path = saved("t,rev_10,rev_1,rev\n" + rows("{},{},{},{}", T, -X, Y, X))
    assert_motion(vipc.as_reference(path, 3, axes=axes), X, Y, -X)


def test_a_unit_is_not_taken_for_a_quantity(saved):
    path = saved("Time,A,B\n(ms),(mV),(V)\n" + rows("{},{},{}", MS, 1e3 * X, Y))
    assert_motion(vipc.Recording.from_csv(path), X, Y)


def test_plotjugglers_topics_keep_their_own_times(saved):
    path = saved(
        "__time,/a/shoulder,/b/elbow\n" + rows("{},{},\n{},,{}", T, X, T + 1e-4, 0.5 * np.cos(T + 1e-4))
    )
    assert_motion(vipc.as_reference(path, 2, axes=ARM), X, Y)


def test_any_columns_are_read_by_name(saved):
    path = saved(
        "t,target,Actual (mm),torque [mNm],encoder (counts)\n" + rows("{},1,{},{},n/a", T, 1e3 * X, 1e3 * Y)
    )
    log = Log(path)
    (times, torque), _ = log.read([log.column("torque"), log.column("target")])
    np.testing.assert_allclose([times, torque], [T, Y])
    assert_motion(vipc.Recording.from_csv(path, columns="actual"), X)
    described = {"kind": "recording", "path": str(path), "columns": ["Actual (mm)"]}
    assert_motion(vipc.make_env("mass-spring-damper", reference=described, duration=5).unwrapped.reference, X)
    with pytest.raises(InputError, match="Did you mean 'target'"):
        vipc.Recording.from_csv(path, columns=["taget"])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("t,x (counts),y", "'counts' is not a unit"),
        ("t,encoder_ticks,y", "'ticks' is not a unit"),
        ("t,x_in,y", "'in' is not a unit"),
        ("t (frames),x,y", "'frames' is not a unit"),
        ("t,shoulder (mm),elbow", "is in mm, and the joint 'shoulder' takes rad"),
        ("t,elbow,sholder", r"names the joint 'elbow', and not \['shoulder'\]"),
        ("t,theta,omega", r"has the columns \['theta'\]"),
        ("t,position,velocity", r"has the columns \['position'\]"),
        ("x (deg),y,z", "Add one named time"),
    ],
)
def test_a_header_that_leaves_doubt_is_refused(saved, header, message):
    with pytest.raises(InputError, match=message):
        vipc.as_reference(saved(f"{header}\n" + rows("{},{},{}", T, X, Y)), 2, axes=ARM)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame({"x": X}).to_csv(), "no column holds the time"),
        ("sample,x\n" + rows("{},{}", range(1001), X), "no column holds the time"),
        ("t,target,actual\n" + rows("{},{},{}", T, X, Y), "columns=."),
        ("t,x\n01/02/2024 23:59:59,0\n02/02/2024 00:00:00,1\n", "either way round"),
        ('t,x\n0,990\n1,"1,010"\n', "'1,010' on line 3 may count thousands"),
        ("t,x (mm)\ns,m\n0,1\n1,2\n", "several units"),
        (
            "t,x\n" + rows("{},{}", MIDNIGHT[:400:100], X[:4]) + "Total,9\n",
            "line 6, column 't' holds 'Total'",
        ),
        ("t;x\n0;1.000\n1;1.250\n", "may count thousands"),
        ("Y_Unit_Label,deg,\n\nt,x\n0,0\n1,5\n", "line 1 speaks of deg"),
        ("t,heading\n" + rows("{},{}", T, 100 * T % 360), "wraps around at 360"),
        ("t,x\n12:30,0\n12:31,1\n", "hours and minutes"),
        ("t,x\n" + rows("1.7E+18,{}", X), "all their digits"),
        ("t:0,x:1\nt:1,x:2\nt:2,x:2\nx:1,t:3\n", "line 4 has the labels"),
        ("%time,field.name0,field.position0\n0,a,0\n1000,b,1\n", "line 3 has the joint 'b'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_log_that_leaves_doubt_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        vipc.as_reference(saved(text))


@pytest.mark.parametrize("times", [MS, MS * 1000, np.arange(1001), 45000 + T / 86400])
@pytest.mark.parametrize("header", ["", "time,x\n"])
def test_spacing_that_makes_no_sense_for_the_task_is_refused(saved, header, times):
    path = saved(header + rows("{},{}", times, X))
    with pytest.raises(InputError, match="Name the time's unit"):
        gym.make("vipc/MassSpringDamper-v0", reference=path, duration=1)
    with pytest.raises(InputError, match="Name the time's unit"):
        vipc.Task(vipc.MassSpringDamperModel(), vipc.Recording.from_csv(path) + 1, 0.001)


@pytest.mark.parametrize(
    ("name", "dt", "duration"), [("time", 1, 600), ("time", 0.01, 5000), ("time_s", 1e-3, 1)]
)
def test_a_slow_log_is_taken_where_it_makes_sense(saved, name, dt, duration):
    path = saved(f"{name},x\n" + rows("{},{}", MS, X))
    assert (
        gym.make("vipc/MassSpringDamper-v0", reference=path, dt=dt, duration=duration).unwrapped.reference.end
        == 1e4
    )
