"""The application's handle on a client."""

from collections.abc import Iterable
from datetime import datetime
from enum import Enum, auto
from typing import Self, TypedDict, Unpack, cast

from waku import _native
from waku._arguments import (
    BytesLike,
    as_bytes,
    as_list,
    duration,
    optional_duration,
    optional_time,
)
from waku._channel import Channel
from waku._cipher import Cipher, native_cipher
from waku._delivery import Delivery
from waku._errors import typed_errors
from waku._results import convert
from waku._settings import Network, Settings, native_settings
from waku._storage import Storage
from waku._streams import History, Notifications, Subscription
from waku._values import Health, HealthLevel, Peer, SyncReport

# The seconds that a shutdown gives queued messages. It is enough to confirm them on a slow link.
DEFAULT_GRACE = 5.0


class Priority(Enum):
    """Which of the queued messages leave first."""

    LOW = auto()
    NORMAL = auto()
    HIGH = auto()


class SendOptions(TypedDict, total=False):
    """The keyword arguments of a send."""

    pubsub_topic: str
    """The shard, in place of the one that the network's rule gives."""
    meta: bytes
    """Up to 64 bytes that go with the payload, unencrypted."""
    ephemeral: bool
    """Whether Stores are asked not to keep the message."""
    time_to_live: float
    """How many seconds the send may take, in place of the client's setting."""
    priority: Priority


class Client:
    """A light client. It does its networking on a thread of the library's.

    The end of an `async with` block shuts it down. All durations are in seconds.
    """

    def __init__(
        self,
        network: Network,
        peers: str | Iterable[str] = (),
        *,
        storage: Storage | None = None,
        settings: Settings | None = None,
    ) -> None:
        """Starts a client. `peers` are multiaddrs, `enr:` records or `enrtree://` URLs.

        This reads `storage`, and waits for nothing else. Sends and subscriptions wait for peers.
        """
        opened = None if storage is None else storage._inner
        with typed_errors():
            self._inner = _native.Client(
                network._inner, as_list(peers), opened, native_settings(settings)
            )

    @classmethod
    def _wrap(cls, inner: _native.Client) -> Self:
        client = cls.__new__(cls)
        client._inner = inner
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shutdown()

    def send(
        self,
        topic: str,
        payload: BytesLike,
        *,
        cipher: Cipher | None = None,
        **options: Unpack[SendOptions],
    ) -> Delivery:
        """Queues a message, or refuses it at once. It never waits."""
        payload = as_bytes("payload", payload)
        with typed_errors():
            return Delivery(
                self._inner.send(topic, payload, native_cipher(cipher), _send_options(**options))
            )

    async def send_when_room(
        self,
        topic: str,
        payload: BytesLike,
        *,
        cipher: Cipher | None = None,
        **options: Unpack[SendOptions],
    ) -> Delivery:
        """As `send`, but waits until the message can leave soon. Its time to live starts then."""
        payload = as_bytes("payload", payload)
        with typed_errors():
            return Delivery(
                await self._inner.send_when_room(
                    topic, payload, native_cipher(cipher), _send_options(**options)
                )
            )

    def resumed(self) -> list[Delivery]:
        """The sends that were taken up from storage. Only the first call returns them."""
        return [Delivery(delivery) for delivery in self._inner.resumed()]

    def subscribe(
        self,
        topics: str | Iterable[str],
        *,
        cipher: Cipher | None = None,
        since: datetime | None = None,
        recovery: float | None = None,
        pubsub_topic: str | None = None,
    ) -> Subscription:
        """Subscribes to content topics. With a cipher, messages that do not decrypt are skipped.

        `since` starts it in the past. `recovery` is how far back missed messages are fetched: 48
        hours by default, and zero for live messages only.
        """
        options = _native.SubscribeOptions(
            pubsub_topic=pubsub_topic,
            since=optional_time("since", since),
            recovery=optional_duration("recovery", recovery),
        )
        with typed_errors():
            return Subscription(
                self._inner.subscribe(as_list(topics), native_cipher(cipher), options)
            )

    def history(
        self,
        topics: str | Iterable[str],
        *,
        cipher: Cipher | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        pubsub_topic: str | None = None,
    ) -> History:
        """Reads stored messages. With a cipher, those that do not decrypt are skipped.

        `after` is the `bookmark` of the message after which an earlier query is to go on.
        """
        options = _native.HistoryOptions(
            pubsub_topic=pubsub_topic,
            since=optional_time("since", since),
            until=optional_time("until", until),
            after=after,
            newest_first=newest_first,
            limit=limit,
        )
        with typed_errors():
            return History(self._inner.history(as_list(topics), native_cipher(cipher), options))

    def join(
        self,
        topic: str,
        name: str,
        *,
        cipher: Cipher | None = None,
        earlier_ciphers: Iterable[Cipher] = (),
        participant: str | None = None,
        since: datetime | None = None,
        time_to_live: float | None = None,
        give_up: float | None = None,
        report_acknowledgements: bool = False,
        report_arriving: bool = False,
        listen_only: bool = False,
        pubsub_topic: str | None = None,
    ) -> Channel:
        """Joins the channel called `name` on a content topic. `cipher` seals its messages.

        If the key has changed before, `earlier_ciphers` open the older ones, oldest first.
        `participant` is our id, which is otherwise the saved one or a random one.
        """
        earlier = [cipher._inner for cipher in earlier_ciphers]
        options = _native.ChannelOptions(
            participant=participant,
            pubsub_topic=pubsub_topic,
            since=optional_time("since", since),
            time_to_live=optional_duration("time_to_live", time_to_live),
            give_up=optional_duration("give_up", give_up),
            report_acknowledgements=report_acknowledgements,
            report_arriving=report_arriving,
            listen_only=listen_only,
        )
        with typed_errors():
            return Channel(self._inner.join(topic, name, native_cipher(cipher), earlier, options))

    def notifications(self) -> Notifications:
        """Notifications about health, peers and subscriptions. Each call gives a new stream."""
        return Notifications(self._inner.notifications())

    def route(self, topic: str) -> str:
        """The pubsub topic of the shard that carries a content topic."""
        with typed_errors():
            return self._inner.route(topic)

    def health(self, pubsub_topic: str) -> Health:
        """How well a shard can be used. `route` gives the shard of a content topic."""
        with typed_errors():
            return cast(Health, convert(self._inner.health(pubsub_topic)))

    async def wait_for_health(
        self, pubsub_topic: str, level: HealthLevel, timeout: float | None = None
    ) -> Health:
        """Waits until a shard is at least at `level`. The client looks for its peers meanwhile."""
        wanted = _native.HealthLevel[level.name]
        limit = optional_duration("timeout", timeout)
        with typed_errors():
            health = await self._inner.wait_for_health(pubsub_topic, wanted, limit)
        return cast(Health, convert(health))

    def peers(self) -> list[Peer]:
        """Every known peer, as it is now."""
        return [convert(peer) for peer in self._inner.peers()]

    def add_peer(self, address: str) -> None:
        """Adds a peer by its multiaddr, which ends in `/p2p/ID`."""
        with typed_errors():
            self._inner.add_peer(address)

    def remove_peer(self, peer_id: str) -> None:
        """Disconnects and forgets a peer. Discovery does not bring it back."""
        with typed_errors():
            self._inner.remove_peer(peer_id)

    def now(self) -> datetime:
        """Reads the clock that the client goes by, which in the simulator is virtual."""
        return self._inner.now()

    def pause(self) -> None:
        """Closes every connection and stops all upkeep. Sends are still queued."""
        self._inner.pause()

    def resume(self) -> None:
        """Ends a pause: dials at once, sends what has waited, and recovers what was missed."""
        self._inner.resume()

    def network_changed(self) -> None:
        """Says that the device has moved to another network, so that the client redials at once."""
        self._inner.network_changed()

    def set_metered(self, on: bool) -> None:
        """While this is on, missed messages are not fetched. They are when it is turned off."""
        self._inner.set_metered(on)

    def set_low_power(self, on: bool) -> None:
        """While this is on, the client keeps no spare connections, and does its upkeep in bursts.

        Messages still leave and arrive at once, but a broken connection is noticed later.
        """
        self._inner.set_low_power(on)

    async def short_sync(self, limit: float) -> SyncReport:
        """Connects, sends what is queued, fetches what was missed, and saves, all within `limit`.

        The client is then paused. Subscribe and join first: the items wait in their handles.
        """
        with typed_errors():
            return cast(SyncReport, convert(await self._inner.short_sync(duration("limit", limit))))

    async def shutdown(self, grace: float = DEFAULT_GRACE) -> None:
        """Gives queued messages up to `grace`, and waits until storage is written and released."""
        with typed_errors():
            await self._inner.shutdown(duration("grace", grace))

    async def closed(self) -> None:
        """Waits until the client has ended. Raises `StorageFailedError` if that is why."""
        with typed_errors():
            await self._inner.closed()


def _send_options(
    *,
    pubsub_topic: str | None = None,
    meta: bytes | None = None,
    ephemeral: bool = False,
    time_to_live: float | None = None,
    priority: Priority = Priority.NORMAL,
) -> _native.SendOptions:
    return _native.SendOptions(
        pubsub_topic=pubsub_topic,
        meta=None if meta is None else as_bytes("meta", meta),
        ephemeral=ephemeral,
        time_to_live=optional_duration("time_to_live", time_to_live),
        priority=_native.Priority[priority.name],
    )
