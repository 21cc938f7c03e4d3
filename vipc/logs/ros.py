"""ROS's tools print a JointState with the joints' names in the cells, and ROS 2's print no header."""

import re
from dataclasses import replace

from vipc.errors import InputError
from vipc.logs.cells import is_remark, is_value
from vipc.logs.table import Table

_NUMBERED = re.compile(r"(.*?)(position|velocity|effort)[_./\[]?(\d+)\]?")


def with_joint_names(table: Table) -> tuple[Table, list[int]]:
    """The table with "elbow/position" in place of "position1", and the columns that hold those names."""
    names = table.names if any(table.names) else _joint_state_header(table)
    renamed, holders = list(names), set()
    for column, name in enumerate(names):
        if found := _NUMBERED.fullmatch(name):
            holder = name.replace(found[2], "name")
            if holder in names:
                holders.add(names.index(holder))
                renamed[column] = f"{table.cells(names.index(holder))[0]}/{found[2]}"
    return replace(table, names=renamed), sorted(holders)


def check_same_joints(lines: list[int], cells: list[str], first: str) -> None:
    for line, cell in zip(lines, cells, strict=True):
        if cell != first:
            raise InputError(
                f"line {line} has the joint {cell!r} where the first row has {first!r}. "
                "Keep the messages of one publisher."
            )


def _joint_state_header(table: Table) -> list[str]:
    """`ros2 topic echo --csv` gives seconds, nanoseconds, a frame, the names and then their values."""
    cells = table.sample[0][1]
    joints = sum(map(is_remark, cells[3:]))
    quantities, rest = divmod(len(cells) - 3 - joints, joints or 1)
    if not (cells[3:] and cells[0].isdigit() and cells[1].isdigit() and not is_value(cells[2])):
        return table.names
    if not (joints and 1 <= quantities <= 3 and not rest):  # another message with a stamp
        return ["sec", "nanosec", "frame_id", *(f"column {place + 1}" for place in range(3, len(cells)))]
    kinds = ("name", "position", "velocity", "effort")[: 1 + quantities]
    return ["sec", "nanosec", "frame_id", *(f"{kind}{place}" for kind in kinds for place in range(joints))]
