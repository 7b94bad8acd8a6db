"""A cell for each method, after the sweeps from which `lre` takes its beta."""

from collections.abc import Sequence

from recsys_jax.mf.lines import SHIPPED_LINE
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies.ratings import rating_sweeps
from recsys_jax.studies.ratings.adaptive_rates.config import AdaptiveRatesConfig
from recsys_jax.studies.ratings.rating_cells import lanes_cell
from recsys_jax.studies.ratings.rating_sets import RatingSet, warn_of_data
from recsys_jax.studies.ratings.rating_sweeps import Key


def plan(config: AdaptiveRatesConfig, sets: Sequence[RatingSet], run: Run) -> dict[Key, Cell]:
    warn_of_data(sets, run)
    predicts = "lre" in config.methods and len(sets) > 1
    cells = rating_sweeps.prediction_cells(config, sets, run) if predicts else {}
    predicted = {
        (sweep.dataset, sweep.repeat): rating_sweeps.best_prediction(sweep.predictions).beta
        for sweep in rating_sweeps.read_predictions(config, rating_sweeps.computed(cells, run))
        if sweep.predictions
    }
    for rated in sets:
        for repeat in range(config.repeats):
            beta = predicted.get((rated.name, repeat), SHIPPED_LINE.beta_for(config.reduction))
            # The fixed rate sets the target, so it runs even when it is not shown.
            for name in ("fixed", *config.methods):
                betas = [beta if name == "lre" else config.alpha]
                cells[Key(name, rated.name, repeat)] = lanes_cell(
                    rated, config, repeat, name, betas
                )
    return cells
