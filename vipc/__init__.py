"""Variational-inference and classical tracking controllers for Gymnasium environments."""

import gymnasium
import lazy_loader

__version__ = "0.1.0"

for _name, _entry_point in {
    "MassSpringDamper": "mass_spring_damper:MassSpringDamperEnv",
    "LinearSystem": "linear_system:LinearSystemEnv",
    "NonlinearSystem": "nonlinear_system:NonlinearSystemEnv",
    "Manipulator": "arms:ManipulatorEnv",
    "Panda": "arms:PandaEnv",
    "Iiwa": "arms:IiwaEnv",
}.items():
    gymnasium.register(f"vipc/{_name}-v0", f"vipc.envs.{_entry_point}", disable_env_checker=True)

# Each name in __init__.pyi loads its module on first use, so that `import vipc` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
