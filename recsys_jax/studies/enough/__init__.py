"""The parts of `sufficiency`: ways of reducing data, noise, fitted curves and verdicts."""
