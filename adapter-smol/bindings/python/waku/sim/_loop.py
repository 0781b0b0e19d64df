"""An asyncio event loop that lets virtual time pass where another would sleep."""

import asyncio
import math
import selectors
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

NANOS_PER_SECOND = 1_000_000_000

# The most virtual seconds that pass in one go. Between two, Python can notice Ctrl-C.
LONGEST_STEP = 60.0


class VirtualLoop(asyncio.SelectorEventLoop):
    """`advance` lets up to so many nanoseconds pass, and returns the time that it has reached."""

    def __init__(self, advance: Callable[[int], int]) -> None:
        self._clock = _Selector(advance)
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.nanos / NANOS_PER_SECOND

    def run_in_executor(
        self, executor: object, func: Callable[[*Arguments], T], *args: *Arguments
    ) -> asyncio.Future[T]:
        """Runs the function on the spot, since another thread would end at no particular time."""
        future: asyncio.Future[T] = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class _Selector(selectors.SelectSelector):
    def __init__(self, advance: Callable[[int], int]) -> None:
        super().__init__()
        self._advance = advance
        self.nanos = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, Any]]:
        step = LONGEST_STEP if timeout is None else min(timeout, LONGEST_STEP)
        # Rounding down could leave the next timer a fraction of a nanosecond away for ever.
        self.nanos = self._advance(math.ceil(step * NANOS_PER_SECOND))
        return super().select(0)
