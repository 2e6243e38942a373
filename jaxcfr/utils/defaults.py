"""Defaults and limits that the command line shows without importing JAX."""

DEFAULT_ALGORITHM = "sapcfr+"
HOLDEM_ALGORITHM = "multiplicative-cfr+"
DEFAULT_ITERATIONS = 1_000
SAVE_EVERY = 60.0  # seconds
MAX_HISTORIES = 20_000_000
MAX_ARRAY_HISTORIES = 100_000_000
MAX_DEPTH = 100_000
