import subprocess
import sys

import vipc


def test_every_public_name_resolves():
    assert "simulate" in vipc.__all__
    for name in vipc.__all__:
        assert getattr(vipc, name).__name__ == name


def test_importing_registers_the_environments_and_loads_nothing_else():
    script = (
        "import sys, gymnasium, vipc; gymnasium.spec('vipc/MassSpringDamper-v0');"
        "print([name for name in sys.modules if name.startswith(('vipc.', 'casadi', 'llvmlite', 'scipy'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
