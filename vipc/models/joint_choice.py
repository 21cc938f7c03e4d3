"""Which of a robot's joints are controlled, which follow another, and where all of them start."""

import logging
import math
import re
import reprlib
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

from vipc import limits
from vipc.checks import number, vector
from vipc.errors import InputError, unknown
from vipc.models.urdf import Mimic, Robot

_GRIPPER = re.compile(r"finger|thumb|knuckle|grip|jaw|claw|hand(?!le)", re.IGNORECASE)


def controlled_joints(robot: Robot, joints: Any) -> list[str]:
    """The names that were given, or by default all that follow no other and do not close a gripper."""
    joints = _default_joints(robot) if joints is None else joints
    joints = [joints] if isinstance(joints, str) else joints
    if not isinstance(joints, list | tuple):
        raise InputError(f"joints must be a list of joint names, got {reprlib.repr(joints)}.")
    for name in joints:
        if not isinstance(name, str) or name not in robot.movable:
            raise unknown("movable joint", name, robot.movable)
    if not 0 < 2 * len(joints) <= limits.STATES:
        raise InputError(
            f"The robot {robot.name!r} has {len(joints)} joints to control; it needs 1 to "
            f"{limits.STATES // 2}. Name its revolute, continuous or prismatic joints in joints=."
        )
    name, count = Counter(joints).most_common(1)[0]
    if count > 1:
        raise InputError(f"joints names {name!r} {count} times; name each joint once.")
    return list(joints)


def _default_joints(robot: Robot) -> list[str]:
    free = [name for name, joint in robot.movable.items() if not joint.mimic]
    leaders = {name: mimic.leader for name, mimic in followers(robot, free).items()}
    massless = _moving_no_mass(robot)
    grippers = {
        leader
        for name, leader in (*leaders.items(), *zip(massless, massless, strict=True))
        if leader in free and _GRIPPER.search(f"{leader} {name} {robot.movable[name].child}")
    }
    if locked := [name for name in free if name in grippers and len(grippers) < len(free)]:
        _say_once(f"The gripper of {robot.name!r} is locked. To control it, add {locked} to joints=.")
    known = {joint.name for joint in robot.joints}
    if lost := [name for name, leader in leaders.items() if leader not in known]:
        _say_once(f"In {robot.name!r}, {lost} mimic joints that do not exist, and are locked.")
    return [name for name in free if name not in locked]


def _moving_no_mass(robot: Robot) -> list[str]:
    carried = {name: link.mass for name, link in robot.links.items()}
    for joint in reversed(robot.joints):
        carried[joint.parent] += carried[joint.child]
    return [name for name, joint in robot.movable.items() if not carried[joint.child]]


@cache
def _say_once(message: str) -> None:
    logging.getLogger("vipc").warning(message)


def followers(robot: Robot, independent: Any) -> dict[str, Mimic]:
    """Each mimic joint that is not named as `independent`, led by the first joint of its chain."""
    direct = {
        name: joint.mimic for name, joint in robot.movable.items() if joint.mimic and name not in independent
    }
    found: dict[str, Mimic] = {}
    for name in direct:
        chain = dict.fromkeys([name])
        while (name := direct[name].leader) in direct and name not in found:
            if name in chain:
                raise InputError(
                    f"The joints {reprlib.repr(list(chain))} mimic each other. Let one of them lead."
                )
            chain[name] = None
        for each in reversed(chain):
            own = direct[each]
            first = found.get(own.leader, Mimic(own.leader))
            found[each] = Mimic(first.leader, own.multiplier * first.multiplier, own.at(first.offset))
    return found


def home_positions(robot: Robot, names: list[str], home: Any, ready: Mapping[str, float]) -> dict[str, float]:
    """Of every movable joint. One that follows another is where that one puts it."""
    movable = robot.movable
    if not isinstance(home, Mapping):
        home = {} if home is None else dict(zip(names, vector("home", home, len(names)), strict=True))
    positions = {
        name: (j.lower + j.upper) / 2 if j.upper - j.lower < math.inf else min(max(0.0, j.lower), j.upper)
        for name, j in movable.items()
    }
    for name, position in {**positions, **ready, **home}.items():
        if name not in movable:
            raise unknown("movable joint", name, movable)
        joint, positions[name] = movable[name], number(f"home of {name!r}", position)
        if not joint.lower <= positions[name] <= joint.upper:
            raise InputError(
                f"home puts joint {name!r} at {positions[name]:g}, "
                f"outside its limits {joint.lower:g} to {joint.upper:g}."
            )
    for name, mimic in followers(robot, names).items():
        followed = mimic.at(positions.get(mimic.leader, 0.0))
        if (
            name in home
            and mimic.leader in names
            and not math.isclose(positions[name], followed, abs_tol=1e-6)
        ):
            raise InputError(f"home places {name!r}, which follows {mimic.leader!r}. Leave it out.")
        positions[name] = positions[name] if name in home else followed
    return positions
