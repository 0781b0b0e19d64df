"""Subscriptions, queries and notifications."""

from collections.abc import Iterable
from typing import Self

from waku import _native
from waku._arguments import as_list, optional_duration
from waku._errors import typed_errors
from waku._items import Items
from waku._values import ClientNotification, Item


class Subscription(Items[Item]):
    """The messages and gaps of some topics. They end when the client has shut down.

    Asking for the next item acknowledges those before it. With storage, whatever was not
    acknowledged comes again after a restart. The end of a `with` block unsubscribes.
    """

    def __init__(self, inner: _native.Subscription) -> None:
        super().__init__(inner)
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unsubscribe()

    @property
    def id(self) -> int:
        """The number by which notifications name it."""
        return self._inner.id()

    @property
    def is_live(self) -> bool:
        """Whether every topic is held by some Filter peer."""
        return self._inner.is_live()

    @property
    def skipped(self) -> int:
        """How many messages did not decrypt."""
        return self._inner.skipped()

    async def live(self, timeout: float | None = None) -> None:
        """Waits until it is live and, with storage, until a crash cannot lose its position."""
        with typed_errors():
            await self._inner.live(optional_duration("timeout", timeout))

    async def caught_up(self, timeout: float | None = None) -> None:
        """Waits until all that came before it has been fetched or reported as a gap.

        Fetching stops while the subscription is full, so keep reading if the past may be long.
        """
        with typed_errors():
            await self._inner.caught_up(optional_duration("timeout", timeout))

    def acknowledge(self) -> None:
        """Acknowledges every item that has been taken, without asking for another."""
        self._inner.acknowledge()

    def add_topics(self, topics: str | Iterable[str]) -> None:
        """Adds topics, from now on or from their saved positions."""
        with typed_errors():
            self._inner.add_topics(as_list(topics))

    def remove_topics(self, topics: str | Iterable[str]) -> None:
        """Removes topics, and forgets their saved positions."""
        with typed_errors():
            self._inner.remove_topics(as_list(topics))

    def unsubscribe(self) -> None:
        """Unsubscribes, which ends the items and every wait."""
        self._inner.unsubscribe()


class History(Items[Item]):
    """The results of a query. A page is fetched only when it is asked for.

    A range that no Store answered for is a gap. The end of a `with` block ends the query.
    """

    def __init__(self, inner: _native.History) -> None:
        super().__init__(inner)
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    @property
    def skipped(self) -> int:
        """How many messages did not decrypt."""
        return self._inner.skipped()

    def cancel(self) -> None:
        """Ends the query, and with it the items."""
        self._inner.cancel()


class Notifications(Items[ClientNotification]):
    """A client's notifications from now on. They end when it has shut down."""

    def __init__(self, inner: _native.Notifications) -> None:
        super().__init__(inner)
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        """Ends the notifications."""
        self._inner.cancel()
