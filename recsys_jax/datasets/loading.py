"""From a file or a table to prepared sessions or ratings."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.datasets.sessions import MAX_LENGTH, MIN_LENGTH, Sessions, ranges
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError

_DEFAULTS = ReadOptions()


def _columns(source: Any, options: ReadOptions, *needed: str) -> tuple[str, dict[str, Any]]:
    name = "table"
    if isinstance(source, str | Path):
        path = Path(source)
        name = path.name.split(".")[0]
        if not path.exists():
            raise InputError(f"There is no file {path}.")
        if path.suffix == ".parquet":
            source = pyarrow.parquet.read_table(path)
        else:
            ids = ["session_id", "item_id", "SessionId", "ItemId", "user", "item", "market"]
            source = pyarrow.csv.read_csv(
                path,
                parse_options=pyarrow.csv.ParseOptions(
                    delimiter="\t" if ".tsv" in path.name else ","
                ),
                convert_options=pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(ids, pa.string())
                ),
            )
    table = pa.table(source)
    found = {c.lower().removesuffix("id").strip("_"): table[c] for c in table.column_names}
    for role in needed:
        if given := options.column_for(role):
            found[role] = table[given]
        if role not in found:
            raise InputError(f"{name} has no {role} column. Name it with --{role}_column.")
    return name, found


def _encode(column: Any) -> tuple[np.ndarray, pa.Array]:
    text = column.cast(pa.string())
    ids = pa.array(sorted(pc.unique(text).drop_null().to_pylist(), key=lambda s: (len(s), s)))
    return pc.index_in(text, ids).fill_null(-1).to_numpy(), ids


def load_sessions(source: Any, options: ReadOptions = _DEFAULTS) -> SessionData:
    name, columns = _columns(source, options, "session", "item")
    session, session_ids = _encode(columns["session"])
    market, markets = _encode(columns.get("market", pa.repeat(ALL_MARKETS, len(session))))
    time = columns.get("time")
    if time is not None:
        dated = pa.types.is_temporal(time.type)
        time = time.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy() / 1e6 if dated else time
        time = np.asarray(time, np.float64)
    key = session.astype(np.int64) * len(markets) + market
    order = np.lexsort((key,) if time is None else (time, key))
    _, starts, lengths = np.unique(key[order], return_index=True, return_counts=True)
    starts, lengths = starts[lengths >= MIN_LENGTH], lengths[lengths >= MIN_LENGTH]
    lengths, first = np.minimum(lengths, MAX_LENGTH), order[starts]
    items, item_ids = _encode(columns["item"].take(order[ranges(starts, lengths)]))
    market_of, markets = _encode(markets.take(market[first]))
    return SessionData(
        name=name,
        sessions=Sessions.from_lengths(items, lengths),
        vocabulary=Vocabulary(item_ids),
        markets=tuple(markets.to_pylist()),
        market_of=market_of,
        session_ids=session_ids.take(session[first]),
        times=None if time is None else time[first],
        customers=_encode(columns["customer"].take(first))[0] if "customer" in columns else None,
    )


def load_ratings(source: Any, options: ReadOptions = _DEFAULTS) -> RatingData:
    name, columns = _columns(source, options, "user", "item", "rating")
    (users, user_ids), (items, item_ids) = _encode(columns["user"]), _encode(columns["item"])
    return RatingData(
        name=name,
        users=users,
        items=items,
        ratings=columns["rating"].to_numpy().astype(np.float32),
        user_vocabulary=Vocabulary(user_ids),
        item_vocabulary=Vocabulary(item_ids),
    )
