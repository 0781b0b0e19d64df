"""The network and the settings with which a client is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from waku import _native
from waku._arguments import as_list, optional_duration


class Network:
    """The network that a client is on. One of the class methods makes it."""

    def __init__(self, inner: _native.Network) -> None:
        self._inner = inner

    @classmethod
    def cluster(cls, cluster: int, shards: int) -> Self:
        """A cluster whose content topics are spread over this many shards."""
        return cls(_native.Network.CLUSTER(cluster, shards))

    @classmethod
    def shard(cls, cluster: int, shard: int) -> Self:
        """One shard of a cluster, which carries every content topic."""
        return cls(_native.Network.SHARD(cluster, shard))

    @classmethod
    def preset(cls, name: str) -> Self:
        """A known network with its peers, by the name that `waku --preset` takes."""
        return cls(_native.Network.PRESET(name))

    @classmethod
    def described(cls, text: str) -> Self:
        """A network and its peers, from the text of a network file."""
        return cls(_native.Network.DESCRIBED(text))


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """A client's settings. One that is `None` has the library's default."""

    low_power: bool | None = None
    """Whether the client starts in low-power mode."""
    peer_exchange: bool | None = None
    """Whether peers are asked for the records of others."""
    pool_size: int | None = None
    """How many LightPush peers, and how many Filter peers, each shard has."""
    max_connections: int | None = None
    """How many connections are kept, spares included."""
    retries: bool | None = None
    """If off, a send is tried once, and is refused when there is no peer."""
    confirmation: bool | None = None
    """If off, the first acceptance is a send's outcome."""
    time_to_live: float | None = None
    """How many seconds a send may take."""
    own_messages: bool | None = None
    """If off, subscriptions leave out the client's own messages."""
    outbox_messages: int | None = None
    """How many messages may wait for their outcomes."""
    subscription_messages: int | None = None
    """How many live messages may wait in one subscription."""
    name_servers: Sequence[str] = ()
    """The name servers that DNS trees are read from in place of the system's, each as `IP:PORT`."""
    proxy: str | None = None
    """A SOCKS5 proxy for every connection, as `IP:PORT`."""


def native_settings(settings: Settings | None) -> _native.Settings:
    settings = settings or Settings()
    return _native.Settings(
        low_power=settings.low_power,
        peer_exchange=settings.peer_exchange,
        pool_size=settings.pool_size,
        max_connections=settings.max_connections,
        retries=settings.retries,
        confirmation=settings.confirmation,
        time_to_live=optional_duration("time_to_live", settings.time_to_live),
        own_messages=settings.own_messages,
        outbox_messages=settings.outbox_messages,
        subscription_messages=settings.subscription_messages,
        name_servers=as_list(settings.name_servers),
        proxy=settings.proxy,
    )
