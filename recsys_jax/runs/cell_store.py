from recsys_jax.runs.cell import Outcome as Outcome  # SHIM
