"""The settings of next-item models."""

import dataclasses

from recsys_jax.options import Options, option

LOSSES = ("cross_entropy", "bpr", "sampled_softmax")
LARGE_CATALOGUE = 100_000
LARGE_FOR_HYBRID = 15_000  # Its counts do most of the work, so its network need not be exact.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(Options):
    """A setting that is None takes each model's own default."""

    epochs: int | None = option(
        None,
        "Passes over the training sessions: 25 for lstm. When training to convergence, the "
        "most that are allowed: 200.",
        at_least=1,
    )
    converge: bool | None = option(
        None,
        "Stop when a slice of the training sessions stops improving, and keep the best weights. "
        "Off for lstm, and on for the others.",
    )
    patience: int | None = option(
        None,
        "When training to convergence, stop after so many epochs without progress. By default 3, "
        "or as many as take 150 steps.",
        at_least=1,
    )
    embedding_size: int | None = option(
        None, "Width of an item's embedding: 20 for lstm, 63 for the others.", at_least=1
    )
    hidden_size: int | None = option(
        None, "Width of the recurrent state: 50 for lstm, 63 for the others.", at_least=1
    )
    batch_size: int = option(64, "Sessions in a training step.", at_least=1, at_most=4096)
    learning_rate: float | None = option(
        None, "Adam's rate: 0.001 for lstm, 0.003 for the others.", above=0
    )
    optimizer: str | None = option(
        None,
        "rowwise_adam updates only the items that a step touches. It is for the built-in networks "
        f"under a sampled loss, and is their default above {LARGE_CATALOGUE:,} items "
        f"({LARGE_FOR_HYBRID:,} for hybrid).",
        choices=("adam", "rowwise_adam"),
    )
    dropout: float | None = option(
        None, "Share of units dropped: 0 for lstm, 0.25 for the others.", at_least=0, below=1
    )
    candidate: str = option(
        "tanh",
        "The LSTM's cell candidate: the usual tanh, or the sigmoid that the paper prints.",
        choices=("tanh", "sigmoid"),
    )
    negatives: int = option(
        1024, "Items drawn in each step for bpr and sampled_softmax.", at_least=1, at_most=1_000_000
    )
    bpr_lambda: float = option(0.0, "Weight of BPR-max's penalty on scores.", at_least=0)

    def model_settings(self) -> "ModelSettings":
        """These fields alone, without those of a study's config that inherits them."""
        names = (field.name for field in dataclasses.fields(ModelSettings))
        return ModelSettings(**{name: getattr(self, name) for name in names})
