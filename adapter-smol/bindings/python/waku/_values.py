"""What a client tells the application. Each class has the fields of one in the Rust library."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Message:
    """A received message."""

    payload: bytes
    """The payload, which is decrypted if it was read through a cipher."""
    content_topic: str
    pubsub_topic: str
    hash: str
    timestamp: datetime | None
    """The time that the sender has given it, if any."""
    version: int
    meta: bytes
    ephemeral: bool
    peer: str
    """The id of the node that it came from."""
    recovered: bool
    """Whether it came from a Store, and not live."""
    ours: bool
    """Whether this client has sent it."""
    signer: str | None
    """The public key that has signed it. Anybody can sign, so compare it with the expected one."""
    bookmark: str
    """Its place in history, for the argument `after` of a later query."""


class GapCause(Enum):
    """Why a gap could not be filled."""

    NO_STORE = auto()
    TOO_OLD = auto()
    OVERFLOW = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Gap:
    """A time in which messages of one topic may have been missed for good."""

    content_topic: str
    pubsub_topic: str
    start: datetime
    end: datetime
    cause: GapCause


Item: TypeAlias = Message | Gap


@dataclass(frozen=True, slots=True)
class Confirmed:
    """A node that did not have it from us has the message, or in a channel, another participant."""

    witness: str
    """The id of that node or participant."""


@dataclass(frozen=True, slots=True)
class Accepted:
    """A node has taken the message, but nobody has confirmed it."""

    reason: str


class FailureCause(Enum):
    """Why a send has failed."""

    REJECTED = auto()
    PROOF_REQUIRED = auto()
    EXPIRED = auto()
    NOT_RETRIED = auto()
    CANCELLED = auto()
    CLOSED = auto()
    ENCRYPTION = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Failed:
    """No node is known to have taken the message."""

    cause: FailureCause
    reason: str
    may_have_gone_out: bool
    """If this is false, the message is safe to send again."""


Outcome: TypeAlias = Confirmed | Accepted | Failed


@dataclass(frozen=True, slots=True)
class Durable:
    """The message is in storage, so a crash cannot lose it."""


@dataclass(frozen=True, slots=True)
class Sent:
    """A node has taken the message under this hash."""

    hash: str


@dataclass(frozen=True, slots=True)
class Restamped:
    """The message has been given a new timestamp, and with that a new hash."""

    hash: str


@dataclass(frozen=True, slots=True)
class Parts:
    """Nodes have taken this many parts of a channel's large message."""

    sent: int
    total: int


@dataclass(frozen=True, slots=True)
class Stored:
    """A Store has a channel's message, which no participant has acknowledged yet."""


@dataclass(frozen=True, slots=True)
class Kept:
    """The send was cut short, but stays in storage, and goes on at the next start or join."""


SendProgress: TypeAlias = Durable | Sent | Restamped | Parts | Stored | Kept | Outcome


@dataclass(frozen=True, slots=True)
class ResumedMessage:
    """A message that an earlier run has left in storage."""

    content_topic: str
    payload: bytes
    """The payload as it goes out, and so encrypted if it was sent through a cipher."""


@dataclass(frozen=True, slots=True)
class ChannelMessage:
    """A message of another participant, which comes after all that its author had seen."""

    content: bytes
    id: str
    sender: str
    """The id that its author claims. Only `signer` proves anything."""
    clock: int | None
    """Its Lamport time. An ephemeral message has none."""
    signer: str | None
    recovered: bool


@dataclass(frozen=True, slots=True)
class Lost:
    """A channel's message that could not be had. If it turns up later, it is delivered then."""

    id: str
    sender: str | None


class ChannelGapCause(Enum):
    """Why a channel has passed over some messages."""

    BEFORE_START = auto()
    OTHER_KEY = auto()
    UNAVAILABLE = auto()
    TOO_OLD = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class ChannelGap:
    """A time whose messages a channel has passed over."""

    start: datetime
    end: datetime
    cause: ChannelGapCause


@dataclass(frozen=True, slots=True)
class Acknowledged:
    """A further participant has our message."""

    id: str
    participant: str


@dataclass(frozen=True, slots=True)
class Arriving:
    """This many parts of a large message have arrived."""

    id: str
    sender: str
    received: int
    total: int


ChannelItem: TypeAlias = ChannelMessage | Lost | ChannelGap | Acknowledged | Arriving


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One message in a channel's log."""

    id: str
    sender: str
    clock: int
    content: bytes | None
    """Its content, unless the log has had to forget that."""
    acknowledged_by: tuple[str, ...]


class HealthLevel(Enum):
    """How well a shard can be used."""

    UNHEALTHY = auto()
    MINIMALLY_HEALTHY = auto()
    SUFFICIENTLY_HEALTHY = auto()


@dataclass(frozen=True, slots=True)
class Health:
    """The health of one shard."""

    level: HealthLevel
    summary: str
    """The level and what is missing, for people."""


class PeerState(Enum):
    """How far the connection to a peer has got."""

    DISCONNECTED = auto()
    CONNECTING = auto()
    READY = auto()


@dataclass(frozen=True, slots=True)
class Peer:
    """What the client knows of one peer."""

    id: str
    addresses: tuple[str, ...]
    state: PeerState
    shards: tuple[int, ...]
    round_trip: float | None
    """In seconds."""
    last_failure: str | None


@dataclass(frozen=True, slots=True)
class SyncReport:
    """What a short sync has left undone. The next one goes on with it."""

    finished: bool
    pending_sends: int
    subscriptions_behind: int


@dataclass(frozen=True, slots=True)
class HealthChanged:
    """The health of a shard has changed."""

    pubsub_topic: str
    health: Health


@dataclass(frozen=True, slots=True)
class Live:
    """The subscription with this id gets messages live."""

    subscription: int


@dataclass(frozen=True, slots=True)
class Interrupted:
    """The subscription with this id is no longer live. What it misses is fetched later."""

    subscription: int


@dataclass(frozen=True, slots=True)
class PeerReady:
    """A peer is connected, and can be used."""

    peer: str


@dataclass(frozen=True, slots=True)
class PeerLost:
    """The connection to a peer has failed."""

    peer: str
    reason: str


@dataclass(frozen=True, slots=True)
class PeerDropped:
    """The client has closed its connection to a peer."""

    peer: str


@dataclass(frozen=True, slots=True)
class ClientWarning:
    """Something is wrong that the user may be able to put right."""

    reason: str


ClientNotification: TypeAlias = (
    HealthChanged | Live | Interrupted | PeerReady | PeerLost | PeerDropped | ClientWarning
)
