"""Matrix factorisation by per-rating SGD."""
