"""OTTO's sessions: JSON Lines, each with a `session` and its list of `events`."""

import re
from collections.abc import Sequence

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.json_lines import objects, parsed_at_once
from recsys_jax.readers.formats.json_records import column
from recsys_jax.readers.formats.table import Batch, Block, DataFile, Format, RawTable, on_lines
from recsys_jax.readers.read_options import ReadOptions

_HEADERS = ("session", "aid", "ts", "type")
_EVENT = pa.struct({"aid": pa.int64(), "ts": pa.int64(), "type": pa.string()})
_SCHEMA = pa.schema({"session": pa.int64(), "events": pa.list_(_EVENT)})


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    line = file.first_line
    return line.startswith("{") and '"aid"' in line and bool(re.search(r'"events"\s*:\s*\[', line))


def _batch(block: Block, wanted: Sequence[int], label: str) -> Batch:
    parsed = parsed_at_once(block, _SCHEMA)
    if parsed is not None and not parsed["events"].null_count:
        parents = parsed["events"].value_parent_indices()
        aid, ts, kind = parsed["events"].flatten().flatten()
        columns = [parsed["session"].take(parents), aid, ts, kind.cast(pa.binary())]
        return Batch([columns[i] for i in wanted], on_lines(parents.to_numpy() + block.first_line))
    lines, sessions, events = [], [], []
    for line, one in zip(*objects(block, label), strict=True):
        own = one.get("events")
        if not isinstance(own, list) or not all(isinstance(event, dict) for event in own):
            raise InputError(f"{label}, line {line:,} has no list of events. Mend it.")
        lines += [line] * len(own)
        sessions += [one.get("session")] * len(own)
        events += own
    cells = ([event.get(_HEADERS[i]) for event in events] if i else sessions for i in wanted)
    return Batch(
        [column(one, lambda row: f"{label}, line {lines[row]:,}") for one in cells], on_lines(lines)
    )


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    return RawTable(
        _HEADERS,
        lambda wanted: (_batch(b, wanted, file.label) for b in file.blocks()),
        published=True,
    )


FORMAT = Format("otto", _recognises, _open, (r"(otto-recsys-)?train\.jsonl",))
