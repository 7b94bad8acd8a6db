"""Sessions and ratings: their arrays, readers, catalogue and simulators. No JAX."""
