"""Reading stored JSON documents, each of which carries its format's version."""

import json
from pathlib import Path
from typing import IO, Any

from recsys_jax.errors import InputError


class DamagedError(InputError):
    """A stored document is cut short, or is not what its name says."""


def read_versioned(
    source: Path | IO[bytes], newest: int, cure: str, **kinds: type
) -> dict[str, Any]:
    """The document in `source`, which has keys of these `kinds`. `cure` is for a damaged one."""
    path = source if isinstance(source, Path) else source.name
    try:
        document = json.loads(source.read_bytes() if isinstance(source, Path) else source.read())
        newer = document["format_version"] > newest
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged. {cure}") from error
    if newer:
        raise InputError(
            f"{path} has format version {document['format_version']}, from a newer recsys-jax; "
            f"this one reads up to version {newest}. Upgrade recsys-jax."
        )
    for key, kind in kinds.items():
        if not isinstance(document.get(key), kind):
            raise DamagedError(f"{path} is damaged: its {key!r} is missing or wrong. {cure}")
    return document
