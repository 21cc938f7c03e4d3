"""Sizes past which vipc refuses at once. All lie well above real use."""

STEPS = 1_000_000_000
RECORDED_VALUES = 500_000_000  # 4 GB of trajectories in one run
ANALYZED_STEPS = 1_000_000  # not a refusal: of a linear loop, `analyze` runs no more than these
GRID = 1_000_000
HORIZON = 2_000
DELAY = 1_000
ITERATIONS = 10_000
STATES = 1_000
SIMULATED_JOINTS = 121  # PyBullet has room for 128 coordinates, 7 of them the base's, and drops the rest
ORDER = 10
GENERALIZED_STATES = 150  # its equations are solved in extended precision
EXPRESSION_LENGTH = 10_000
EXPRESSION_DEPTH = 50
FILE_BYTES = 200_000_000  # recordings and URDFs
DESCRIPTION_BYTES = 5_000_000  # TOML
RUNS = 2_000_000  # rows times seeds of one experiment
JOBS = 1_024
