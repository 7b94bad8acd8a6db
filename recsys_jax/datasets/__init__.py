"""Sessions and ratings as arrays, the public data sets and the simulators. No JAX."""
