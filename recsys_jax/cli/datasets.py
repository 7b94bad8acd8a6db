"""`datasets`: lists the public data sets, and downloads them."""

import dataclasses

from recsys_jax.cli.command import Command
from recsys_jax.datasets import public_sets
from recsys_jax.errors import InputError
from recsys_jax.options import Options, option
from recsys_jax.readers import cache


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetsOptions(Options):
    data: tuple[str, ...] = option((), "The sets to download. Without it, all are listed.")


def _show(entry: public_sets.Entry) -> None:
    missing = (
        "downloaded on first use" if entry.sha256 else f"you supply it, since it {entry.withheld}"
    )
    facts = {
        "credit": entry.credit,
        "terms": entry.terms,
        "address": entry.address,
        "keeps": ", ".join(entry.keep),
        "state": "in the cache" if cache.is_cached(entry) else missing,
    }
    print(f"{entry.name} ({entry.kind}): {entry.about}")
    print(*(f"  {name:<9}{text}" for name, text in facts.items() if text), sep="\n", end="\n\n")


def _run(options: DatasetsOptions) -> None:
    wanted = []
    for name in options.data:
        if not (entry := public_sets.entry_named(name)):
            raise InputError(f"No public set is called {name!r}. There are: {public_sets.names()}.")
        wanted.append(entry)
    for entry in wanted:
        cache.fetch(entry)
    for entry in wanted or public_sets.PUBLIC_SETS:
        _show(entry)
    print(f"The cache is {cache.cache_folder()} (move it with {cache.CACHE_VARIABLE}).")
    print("Give a name to any command as --data. A file put in the cache's NAME/ folder is used.")


COMMAND = Command(
    "datasets", "List the public data sets, or download some.", (DatasetsOptions,), _run
)
