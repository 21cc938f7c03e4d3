"""Print every timing, or the named parts. Run it on an idle machine: python benchmarks/run.py [PART]..."""

import os
import sys
from importlib import import_module

import inputs
import scaling
from timing import print_table, readable

BESIDE_PEERS = ("peers", "arms", "dense", "planners", "commands")
ALONE = {
    "interfaces": scaling.print_interfaces,
    "growth": scaling.print_growth,
    "inputs": inputs.print_inputs,
}


def beside_peers(part: str) -> None:
    if part != "commands" and hasattr(
        os, "sched_setaffinity"
    ):  # a sweep would take all cores, and its peer one
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            return _print_rows(part)
        finally:
            os.sched_setaffinity(0, cores)
    return _print_rows(part)


def _print_rows(part: str) -> None:
    rows = (
        [
            work,
            readable(ours),
            name,
            readable(peer),
            f"{float(f'{peer / ours:.3g}'):g}x faster"
            if "faster" in target
            else f"{ours / peer:.3g}x its time",
            target,
        ]
        for work, ours, name, peer, target in import_module(part).rows()
    )
    print_table(["Work", "Ours", "Peer", "Its time", "Ratio", "Target"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or [*BESIDE_PEERS, *ALONE]:
        if part not in (*BESIDE_PEERS, *ALONE):
            sys.exit(f"Unknown part {part!r}. Valid: {', '.join([*BESIDE_PEERS, *ALONE])}.")
        ALONE[part]() if part in ALONE else beside_peers(part)
