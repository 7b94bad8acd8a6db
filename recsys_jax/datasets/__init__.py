"""Sessions and ratings as arrays, the public data sets and the simulators. No JAX."""

SESSIONS, RATINGS = "sessions", "ratings"
SIMULATED_MARK = "simulated_by_recsys_jax"  # the header of a column that `simulate` writes
