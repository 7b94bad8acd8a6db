"""The name of each item, from a column such as `Product Name` or `Description`."""

import collections
from typing import Any

import pyarrow as pa

from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers import columns
from recsys_jax.readers.layout import SCOPE, Layout
from recsys_jax.readers.loading import opened
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.rows import Tables, read_rows

_NAME = f"{SCOPE}name"  # Under this role, text that does not decode is no error.


def read_names(
    source: Any, options: ReadOptions, items: Vocabulary, column: str | None
) -> Vocabulary | None:
    """Each item's commonest name, or null. None if the data has no names."""
    if (column or "").lower() == NO_COLUMN:
        return None
    counts = collections.Counter[tuple[str, str]]()
    with opened(source, options, columns.SESSIONS) as tables:
        item, first = tables.layout.columns["item"], None
        for part in tables.parts:
            headers, lists = part.table.headers, part.table.lists
            if headers != (first := first or headers):
                continue
            if column:
                found = [columns.find(column, headers, part.label, "--name_column")]
            else:
                found = [
                    i for one in columns.NAMES for i in columns.named_like(one, headers, {item})
                ]
            found = [i for i in found if (i in lists) == (item in lists)]
            if not found or tables.options.item_separator:
                if column:
                    raise InputError("--name_column must have one name for each item of a row.")
                return None
            layout = Layout({"item": item, _NAME: found[0]})
            try:
                counts += _pairs(tables._replace(parts=[part], layout=layout))
            except InputError:  # A column that nobody asked for must not stop the training.
                if column:
                    raise
                return None
    rarest_first = sorted(counts, key=lambda pair: (counts[pair], pair))
    indices = items.encode(raw for raw, _ in rarest_first).tolist()
    names = {i: name for i, (_, name) in zip(indices, rarest_first, strict=True) if i != UNKNOWN}
    return Vocabulary(pa.array(map(names.get, range(len(items))), pa.string())) if names else None


def _pairs(tables: Tables) -> collections.Counter[tuple[str, str]]:
    counts = collections.Counter[tuple[str, str]]()
    for rows in read_rows(tables, ()):
        pairs = pa.table([rows.cells["item"], rows.cells[_NAME]], ["item", "name"])
        seen = pairs.drop_null().group_by(["item", "name"]).aggregate([([], "count_all")])
        counts.update({(row["item"], row["name"]): row["count_all"] for row in seen.to_pylist()})
    return counts
