"""`async for` over any of the library's streams."""

from typing import Generic, Protocol, Self, TypeVar, cast

from waku._results import convert

T = TypeVar("T")


class _Stream(Protocol):
    async def ready(self) -> bool: ...

    def next_ready(self) -> object: ...


class Items(Generic[T]):
    """An async iterator that loses no item when it is cancelled. Each item goes to one task."""

    def __init__(self, stream: _Stream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        # A task is cancelled only at an `await`, and none comes between taking and returning.
        while (item := self.next_ready()) is None:
            if not await self._stream.ready():
                raise StopAsyncIteration
        return item

    def next_ready(self) -> T | None:
        """Takes the next item, if one has arrived."""
        return cast(T | None, convert(self._stream.next_ready()))
