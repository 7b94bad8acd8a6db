"""Matrix factorisation by per-rating SGD, with many learning rates trained side by side.

A lane is one model. Lanes share folds, initial factors and the order of ratings, and differ
only in their rates. Shapes: F folds, L lanes, K factors, N ratings, R users or items. A table is
[R, K * L], with factor k of lane l in column k * L + l.
"""
