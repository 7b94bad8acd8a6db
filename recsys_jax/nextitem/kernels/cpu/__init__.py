"""Overrides that are faster on a CPU. `engine/kernels.py` chooses them, and nothing else."""
