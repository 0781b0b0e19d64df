"""Following one message to its outcome."""

from collections.abc import AsyncIterator, Generator
from typing import Any, cast

from waku import _native
from waku._errors import typed_errors
from waku._results import convert
from waku._values import Outcome, ResumedMessage, SendProgress


class Delivery:
    """A queued message. Await it for its outcome, or drop it: the message goes out all the same.

    Cancelling a wait does not cancel the message. Any number of tasks can wait.
    """

    def __init__(self, inner: _native.Delivery) -> None:
        self._inner = inner

    def __await__(self) -> Generator[Any, None, Outcome]:
        return self.outcome().__await__()

    @property
    def id(self) -> str:
        """The id of the send, which with storage survives a restart, or of a channel's message."""
        return self._inner.id()

    @property
    def resumed_message(self) -> ResumedMessage | None:
        """The message, if this is one of `Client.resumed`."""
        return cast(ResumedMessage | None, convert(self._inner.resumed_message()))

    async def outcome(self) -> Outcome:
        """Waits until the send has ended, as awaiting the delivery does."""
        return cast(Outcome, convert(await self._inner.outcome()))

    async def sent(self) -> None:
        """Waits until a node has taken the message. Raises `SendFailedError` if none does."""
        with typed_errors():
            await self._inner.sent()

    async def durable(self) -> None:
        """Waits until a crash can no longer lose the message, or raises `SendFailedError`."""
        with typed_errors():
            await self._inner.durable()

    async def progress(self) -> AsyncIterator[SendProgress]:
        """Every step, from the first. The last one is the outcome."""
        index = 0
        while (step := await self._inner.step(index)) is not None:
            yield convert(step)
            index += 1

    def cancel(self) -> None:
        """Stops trying. The outcome follows at once, and says whether it may have gone out."""
        self._inner.cancel()
