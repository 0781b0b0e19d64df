"""Where a client keeps what must survive a crash."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from waku import _native
from waku._arguments import as_bytes
from waku._errors import typed_errors


@dataclass(frozen=True, slots=True)
class Batch:
    """The changes that one call of `Database.save` must make. No key is named twice."""

    writes: Mapping[bytes, bytes]
    """The records to add or to overwrite."""
    deletes: Sequence[bytes]
    """The keys of the records to delete."""
    must_erase: bool
    """Whether to leave no trace of all values removed so far, as by SQLite's `VACUUM`."""


class Database(Protocol):
    """A table of keys and values in the application's own database, for one client at a time."""

    def load(self) -> Iterable[tuple[bytes, bytes]]:
        """Gives every key with its value. It is called once, by the client's constructor."""

    def save(self, batch: Batch, /) -> None:
        """Makes all of the batch durable, or none of it. If this raises, the client shuts down.

        It runs on a thread of its own, so it may block.
        """


class Storage:
    """Says where a client keeps its state. With a `key` in hex, that state is encrypted."""

    def __init__(self, inner: _native.Storage) -> None:
        self._inner = inner

    @classmethod
    def directory(cls, path: str | os.PathLike[str], *, key: str | None = None) -> Self:
        """A directory, which is made if it is missing."""
        with typed_errors():
            return cls(_native.Storage.directory(os.fspath(path), key))

    @classmethod
    def custom(cls, database: Database, *, key: str | None = None) -> Self:
        """The application's own database."""
        with typed_errors():
            return cls(_native.Storage.custom(_DatabaseAdapter(database), key))


class _DatabaseAdapter(_native.Database):
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self) -> list[_native.Entry]:
        return [
            _native.Entry(key=as_bytes("a key", key), value=as_bytes("a value", value))
            for key, value in self._database.load()
        ]

    def save(self, batch: _native.Batch) -> None:
        writes = {entry.key: entry.value for entry in batch.writes}
        self._database.save(Batch(writes, batch.deletes, batch.must_erase))
