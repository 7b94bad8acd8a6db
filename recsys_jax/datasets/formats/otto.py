"""OTTO's sessions: JSON Lines, each with a `session` and its list of `events`."""

import re
from collections.abc import Iterator, Sequence

from recsys_jax.datasets.formats.json_lines import column, objects
from recsys_jax.datasets.formats.table import Batch, DataFile, Format, RawTable, on_lines
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.errors import InputError

_HEADERS = ("session", "aid", "ts", "type")


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    line = file.first_line
    return line.startswith("{") and '"aid"' in line and bool(re.search(r'"events"\s*:\s*\[', line))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        for block in file.blocks():
            lines, sessions, events = [], [], []
            for line, one in zip(*objects(block, file.label), strict=True):
                own = one.get("events")
                if not isinstance(own, list) or not all(isinstance(e, dict) for e in own):
                    raise InputError(f"{file.label}, line {line:,} has no list of events. Mend it.")
                lines += [line] * len(own)
                sessions += [one.get("session")] * len(own)
                events += own
            cells = ([e.get(_HEADERS[i]) for e in events] if i else sessions for i in wanted)
            yield Batch([column(one, lines, file.label) for one in cells], on_lines(lines))

    return RawTable(_HEADERS, batches)


FORMAT = Format("otto", _recognises, _open, (r"(otto-recsys-)?train\.jsonl",))
