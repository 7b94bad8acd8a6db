"""The one runner: it computes, stores, resumes and shares out the cells of every study."""

import collections
import difflib
import sys
from collections.abc import Sequence
from pathlib import Path

from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.errors import InputError, listed
from recsys_jax.runs import code_digest
from recsys_jax.runs.cell import Cell, CellStore, Outcome, Provenance
from recsys_jax.runs.cluster import Cluster, share_out
from recsys_jax.runs.workers import Workers
from recsys_jax.seeds import digest

_MOST_ALIKE = 10  # Warnings that differ in little but a name or a number.


class Run:
    """What a study is given to compute its cells and to speak to the user."""

    def __init__(
        self,
        folder: Path | None = None,
        cells_at_once: int | None = None,
        engine: Engine | None = None,
        recompute: bool = False,
    ):
        self.warnings: list[str] = []
        self._folder, self._cells_at_once = folder, cells_at_once
        self._engine, self._recompute = engine, recompute
        self.outcomes: dict[str, Outcome] = {}  # Of every cell so far, by its key.
        self.cell_files: set[str] = set()  # The names under which those are stored.
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        """Each text is shown once."""
        if text not in self._said:
            self._said.add(text)
            print(text, file=sys.stderr, flush=True)

    def warn(self, *texts: str) -> None:
        """Also keeps the warnings for the summary and the report."""
        for text in texts:
            earlier = [one.split() for one in self.warnings]
            alike = difflib.get_close_matches(text.split(), earlier, _MOST_ALIKE, cutoff=0.75)
            if len(alike) == _MOST_ALIKE and text not in self.warnings:
                text = "Where many warnings read alike, only the first ten are shown."
            if text not in self.warnings:
                self.warnings.append(text)
                self.say(f"Warning: {text}")

    def compute(self, cells: Sequence[Cell], reuse_siblings: bool = False) -> list[Outcome]:
        """The cells' outcomes, in their order. A cell that is asked for again costs nothing.

        With `reuse_siblings`, equal cells from the run folders beside this one count as done.
        """
        if distinct := {cell.key: cell for cell in cells if cell.key not in self.outcomes}:
            self._compute(list(distinct.values()), reuse_siblings)
            self.outcomes |= {key: self.outcomes.pop(key) for key in distinct}  # In their order.
        return [self.outcomes[cell.key] for cell in cells]

    def _compute(self, cells: Sequence[Cell], reuse_siblings: bool) -> None:
        cluster, provenance = Cluster(), self._provenance(cells)
        store = CellStore(self._folder, provenance)
        self.cell_files |= {store.path(key).name for key in provenance}
        lines = self._reuse(cells, provenance, reuse_siblings) if cluster.leads else []
        costs = {cell.key: cell.cost for cell in cells if cell.key not in self.outcomes}
        asked = digest([cell.key for cell in cells], [one.tag for one in provenance.values()])
        plans = cluster.exchange([asked, share_out(costs, cluster.size), lines])
        if len({plan[0] for plan in plans}) > 1:
            raise InputError("The processes differ in settings, data or code. Give all the same.")
        _, shares, lines = plans[0]
        for line in lines:
            self.say(line)
        by_key = {cell.key: cell for cell in cells}
        if mine := [by_key[key] for key in shares[cluster.index]]:
            done = len(cells) - sum(map(len, shares))
            self.outcomes |= Workers(mine, store, cluster, self._cells_at_once, done).compute()
        cluster.exchange("finished")
        for cell in (cell for cell in cells if cell.key not in self.outcomes):
            if (outcome := store.outcome(cell.key, cell.yields)) is None:
                raise InputError(
                    "Cells that another process finished are not in the run folder. Give every "
                    "process the same --out, on a file system that they share."
                )
            self.outcomes[cell.key] = outcome

    def _provenance(self, cells: Sequence[Cell]) -> dict[str, Provenance]:
        if not self._folder:
            return {}
        engine, of_source = self._engine or EngineOptions().chosen_engine(), {}
        sources = {cell.key: code_digest.starts_of(cell) for cell in cells}
        for source in set(sources.values()):
            try:
                code = code_digest.code_digests(source)
            except code_digest.UnknownCodeError as why:
                self.warn(f"Cells are not reused, since {why}.")
                code = {}
            of_source[source] = Provenance(engine.name, engine.precision, code, engine.kernels)
        return {key: of_source[source] for key, source in sources.items()}

    def _reuse(
        self, cells: Sequence[Cell], provenance: dict[str, Provenance], reuse_siblings: bool
    ) -> list[str]:
        """Takes up the stored outcomes that still hold, and returns what to tell the user."""
        if not self._folder:
            return []
        beside = self._folder.resolve().parent.glob("*/cells") if reuse_siblings else ()
        folders = [self._folder, *sorted(path.parent for path in beside)]
        stores = {folder: CellStore(folder, provenance) for folder in folders}
        own, origins, missing = stores[self._folder], collections.Counter[Path](), []
        for cell in cells:
            if self._recompute or not (cell.reusable and provenance[cell.key].code):
                own.discard(cell.key)  # So that no later resume finds it beside the new ones.
                continue
            for folder, store in stores.items():
                if outcome := store.outcome(cell.key, cell.yields):
                    if store is not own:
                        own.finish(cell.key, outcome)
                    self.outcomes[cell.key] = outcome
                    origins[folder] += 1
                    break
            else:
                missing.append(cell.key)
        lines = []
        if origins:
            places = listed([f"{count} from {folder}" for folder, count in origins.items()])
            done = f"{origins.total()} of {len(cells)} cells are already done"
            lines.append(f"{done}, and are reused: {places}.")
        reasons = (store.why_stale(missing, store is own) for store in stores.values())
        if why := next(filter(None, reasons), None):
            lines.append(f"Stored cells are computed again, since {why}.")
        return lines
