"""Nothing is trained, so there are no cells. The only work is `--export`."""

import contextlib
from pathlib import Path
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.guard import Guard, starts_with
from recsys_jax.readers.columns import RATINGS, SESSIONS
from recsys_jax.readers.export import HEADERS, export, is_own_export
from recsys_jax.runs import folder as run_folder
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies.describe.config import DescribeConfig, Loaded

_LONGEST_RUN_SECONDS = 300  # from the export to the summary


def plan(config: DescribeConfig, loaded: Loaded, run: Run) -> dict[Any, Cell]:
    data, _ = loaded
    if config.export is not None:
        path = user_path(config.export)
        export(data, path)
        kind = SESSIONS if isinstance(data, SessionData) else RATINGS
        run.say(f"Exported the prepared {kind} to {path}")
    return {}


def check_writes(config: DescribeConfig, loaded: Loaded, out: Path | None, guard: Guard) -> None:
    if config.export is None:
        return
    path = user_path(config.export)
    in_a_run = (path.parent / run_folder.MANIFEST).exists()
    if path.name == run_folder.RESULTS and (
        in_a_run or (out and path.parent.resolve() == out.resolve())
    ):
        raise InputError(f"{path} belongs to a run folder. Give --export another name.")

    def is_ours(path: Path) -> bool:
        return starts_with(path, *HEADERS) and (
            _recorded(path, out) or is_own_export(path, loaded[0])
        )

    guard.check(path, is_ours)


def _recorded(path: Path, out: Path | None) -> bool:
    """Whether a run in `out`, or in a default folder beside it, wrote the file as it now is."""
    for folder in [out, *out.parent.glob("describe-*")] if out else []:
        with contextlib.suppress(InputError, OSError):
            named = run_folder.read_manifest(folder)["config"].get("export")
            if isinstance(named, str) and user_path(named).samefile(path):
                after = (folder / run_folder.SUMMARY).stat().st_mtime - path.stat().st_mtime
                if 0 <= after < _LONGEST_RUN_SECONDS:
                    return True
    return False
