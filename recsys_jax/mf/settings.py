"""The settings of a factorisation. The defaults are Paper B's."""

import dataclasses

from recsys_jax.options import Options, option

METHODS = ("fixed", "lre", "dssa", "idbd", "smd", "auto")
PAPER_BETAS = tuple(thousandths / 1000 for thousandths in range(10, 101, 5))
PAPER_REDUCTION = 0.4


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorOptions(Options):
    factors: int = option(10, "Latent factors for each user and item.", at_least=1, at_most=256)
    regularization: float = option(0.015, "The weight penalty, lambda.", at_least=0, at_most=100)
    alpha: float = option(0.01, "The fixed learning rate.", above=0, at_most=10)
    stop_tolerance: float = option(
        0.001, "Stop when held-out RMSE exceeds its best by more than this.", at_least=0
    )
    max_epochs: int = option(200, "Stop after this many epochs.", at_least=1, at_most=100_000)
