import shlex

import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers import cache
from recsys_jax.readers.loading import load_ratings, load_sessions
from recsys_jax.readers.read_options import ReadOptions


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """No test sees the user's cache, or reaches an address other than loopback."""
    download = cache._download

    def from_loopback_only(entry, path):
        assert entry.address.startswith("http://127.0.0.1:")
        download(entry, path)

    monkeypatch.setattr(cache, "_download", from_loopback_only)
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read(write):
    """Loads sessions from text or bytes, or from any other source."""

    def read_sessions(source, **options):
        source = write(source) if isinstance(source, str | bytes) else source
        return load_sessions(source, ReadOptions(**options))

    return read_sessions


@pytest.fixture
def items(read):
    """The same, as a list of item ids for each session."""

    def read_items(source, **options):
        data = read(source, **options)
        return [data.vocabulary.decode(data.sessions[s]) for s in range(len(data.sessions))]

    return read_items


@pytest.fixture
def cured(items):
    """Sessions as read with the flag `cure`, which a refusal must name."""

    def read_cured(source, cure, **options):
        with pytest.raises(InputError) as refusal:
            items(source, **options)
        assert cure in str(refusal.value)
        name, value = shlex.split(cure)[0].removeprefix("--").split("=", 1)
        return sorted(items(source, **options, **{name: value}))

    return read_cured


@pytest.fixture
def ratings(write):
    """Loads ratings, as (user, item, rating) in file order."""

    def read_ratings(source, **options):
        source = write(source) if isinstance(source, str | bytes) else source
        data = load_ratings(source, ReadOptions(**options))
        users, items = (
            data.user_vocabulary.decode(data.users),
            data.item_vocabulary.decode(data.items),
        )
        return list(zip(users, items, data.ratings.tolist(), strict=True))

    return read_ratings
