"""Users' files, read into the arrays of `datasets`. No JAX."""
