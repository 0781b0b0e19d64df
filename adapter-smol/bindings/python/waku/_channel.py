"""Channels: delivery in causal order that detects and repairs loss from end to end."""

from typing import Self

from waku import _native
from waku._arguments import BytesLike, as_bytes, optional_duration
from waku._cipher import Cipher
from waku._delivery import Delivery
from waku._errors import typed_errors
from waku._items import Items
from waku._results import convert
from waku._values import ChannelItem, LogEntry


class Channel(Items[ChannelItem]):
    """The items of one channel, in causal order, and the way to send in it.

    Keep reading it, even if only to drop the items: once it is full, acknowledgements stop too.
    Asking for the next item acknowledges those before it. The end of an `async with` block leaves.
    """

    def __init__(self, inner: _native.Channel) -> None:
        super().__init__(inner)
        self._inner = inner

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.leave()

    @property
    def participant(self) -> str:
        """Our id in the channel."""
        return self._inner.participant()

    def send(self, content: BytesLike) -> Delivery:
        """Queues a message, or refuses it at once. It never waits."""
        with typed_errors():
            return Delivery(self._inner.send(as_bytes("content", content)))

    async def send_when_room(self, content: BytesLike) -> Delivery:
        """As `send`, but waits while the channel's outbox is full."""
        with typed_errors():
            return Delivery(await self._inner.send_when_room(as_bytes("content", content)))

    def send_ephemeral(self, content: BytesLike) -> None:
        """Publishes an event such as "is typing", to those who are listening at this moment."""
        with typed_errors():
            self._inner.send_ephemeral(as_bytes("content", content))

    def resumed(self) -> list[Delivery]:
        """The sends that were taken up from storage. Only the first call returns them."""
        with typed_errors():
            return [Delivery(delivery) for delivery in self._inner.resumed()]

    def log(self) -> list[LogEntry]:
        """What has been sent or delivered, in the order that is the same for every participant."""
        with typed_errors():
            return [convert(entry) for entry in self._inner.log()]

    async def live(self, timeout: float | None = None) -> None:
        """Waits until its topic is live."""
        with typed_errors():
            await self._inner.live(optional_duration("timeout", timeout))

    async def caught_up(self, timeout: float | None = None) -> None:
        """Waits until all that was said before this join has been delivered or reported.

        The past is read only while the channel has room, so keep reading if it may be long.
        """
        with typed_errors():
            await self._inner.caught_up(optional_duration("timeout", timeout))

    def acknowledge(self) -> None:
        """Acknowledges every item that has been taken, without asking for another."""
        self._inner.acknowledge()

    def change_cipher(self, cipher: Cipher) -> None:
        """Seals the messages that are sent from now on with `cipher`.

        The earlier ciphers go on opening what they sealed. Give them to the next join too.
        """
        with typed_errors():
            self._inner.change_cipher(cipher._inner)

    async def leave(self) -> None:
        """Ends its items and its pending sends at once, and waits until its state is durable."""
        await self._inner.leave()

    async def forget(self) -> None:
        """As `leave`, and deletes all that storage holds of the channel."""
        with typed_errors():
            await self._inner.forget()
