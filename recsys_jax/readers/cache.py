"""The folder that holds the public sets' files, and downloads into it."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from recsys_jax.datasets.public_sets import Entry
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.readers import limits
from recsys_jax.readers.sources import data_files, files_in, wanted_or_archives

CACHE_VARIABLE = "RECSYS_JAX_CACHE"
_TIMEOUT_SECONDS = 30


def cache_folder() -> Path:
    if given := os.environ.get(CACHE_VARIABLE):
        return user_path(given)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "recsys-jax"


def is_cached(entry: Entry) -> bool:
    return bool(wanted_or_archives(files_in(cache_folder() / entry.name), entry.data_files))


def fetch(entry: Entry) -> Path:
    """The folder with the set's files.

    What a user put there is not checked, which is the way out when a publisher changes its file.
    """
    folder = cache_folder() / entry.name
    if is_cached(entry):
        return folder
    if entry.sha256 is None:
        raise _by_hand(entry, f"cannot be downloaded: it {entry.withheld}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Hidden, so that a download in progress is never taken for the data.
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            download = Path(scratch) / entry.file
            _download(entry, download)
            if (found := _checksum(entry, download)) != entry.sha256:
                raise _by_hand(
                    entry,
                    f"was discarded, since its checksum has changed (SHA-256 {found}, not "
                    f"{entry.sha256}). The publisher may have updated it",
                )
            download.replace(folder / entry.file)
    except OSError as error:
        raise InputError(
            f"{entry.name} cannot be saved in {folder} ({error.strerror}). Set the environment "
            f"variable {CACHE_VARIABLE} to another folder."
        ) from None
    return folder


def _by_hand(entry: Entry, problem: str) -> InputError:
    where = entry.elsewhere or f"Get it from {entry.address}"
    return InputError(
        f"{entry.name} {problem}. {where} and save it as "
        f"{cache_folder() / entry.name / entry.file} (or give its path to --data)."
    )


def _checksum(entry: Entry, path: Path) -> str:
    import pooch

    if not entry.sha256_is_of_data_file:
        return pooch.file_hash(str(path))
    try:
        with data_files(path, "utf-8", entry.data_files) as (files, _):
            return pooch.file_hash(str(files[0].path))
    except InputError:
        return "none, as it does not unpack"


def _download(entry: Entry, path: Path) -> None:
    import pooch
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    print(f"Downloading {entry.address} ({entry.credit}; terms: {entry.terms})", file=sys.stderr)
    columns = (entry.name, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = _Bar(progress, entry)
        downloader = pooch.HTTPDownloader(bar, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)
        try:
            downloader(entry.address, str(path), None)
        except OSError as error:
            if error.errno:  # the disk's; those of the network come wrapped, without a number
                raise
            raise _by_hand(entry, f"could not be downloaded ({_cause(error)})") from None


def _cause(error: OSError) -> str:
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"HTTP status {error.response.status_code}"
    if isinstance(error, exceptions.SSLError) or "CA certificate" in str(error):
        return (
            "the server's certificate was not accepted, or no secure connection came about. If "
            "your network has its own authority, set REQUESTS_CA_BUNDLE to its certificate file"
        )
    if isinstance(error, exceptions.ProxyError):
        return "the proxy did not let it through. Check HTTPS_PROXY and HTTP_PROXY"
    if isinstance(error, exceptions.Timeout):
        return f"no answer within {_TIMEOUT_SECONDS} seconds"
    return "no connection, or it broke off"


class _Bar:
    """The progress bar that pooch expects. It also ends a download that is past the limit."""

    def __init__(self, progress: Any, entry: Entry) -> None:
        self._progress, self._entry = progress, entry
        self._task = progress.add_task("", total=None)
        self.total = self._done = 0

    def update(self, size: int) -> None:
        self._done += size
        if max(self._done, self.total) > limits.DOWNLOAD_BYTES:
            raise _by_hand(self._entry, f"is past the limit of {limits.DOWNLOAD_BYTES >> 30} GiB")
        self._progress.update(self._task, total=self.total or None, completed=self._done)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        pass
