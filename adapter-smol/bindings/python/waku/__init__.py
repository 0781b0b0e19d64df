"""A Waku light client for asyncio. Start from `Client`, and test with `waku.sim`.

This sends a message, and prints all that arrives:

    async with waku.Client(waku.Network.cluster(66, 8), address) as client:
        with client.subscribe("/toychat/2/lobby/proto") as lobby:
            print(await client.send("/toychat/2/lobby/proto", b"hello"))
            async for item in lobby:
                print(item)  # A message, or a gap.
"""

import atexit

from waku import _native
from waku._channel import Channel
from waku._cipher import (
    Cipher,
    CustomCipher,
    Opened,
    Sealed,
    generate_private_key,
    generate_symmetric_key,
    public_key_of,
)
from waku._client import Client, Priority, SendOptions
from waku._delivery import Delivery
from waku._errors import (
    ClosedError,
    EncryptionError,
    FullError,
    InvalidError,
    NoPeerError,
    SendFailedError,
    SimulationError,
    StorageFailedError,
    TimedOutError,
    TooLargeError,
    UnavailableError,
    WakuError,
    WrongKeyError,
)
from waku._settings import Network, Settings
from waku._storage import Batch, Database, Storage
from waku._streams import History, Notifications, Subscription
from waku._values import (
    Accepted,
    Acknowledged,
    Arriving,
    ChannelGap,
    ChannelGapCause,
    ChannelItem,
    ChannelMessage,
    ClientNotification,
    ClientWarning,
    Confirmed,
    Durable,
    Failed,
    FailureCause,
    Gap,
    GapCause,
    Health,
    HealthChanged,
    HealthLevel,
    Interrupted,
    Item,
    Kept,
    Live,
    LogEntry,
    Lost,
    Message,
    Outcome,
    Parts,
    Peer,
    PeerDropped,
    PeerLost,
    PeerReady,
    PeerState,
    Restamped,
    ResumedMessage,
    SendProgress,
    Sent,
    Stored,
    SyncReport,
)

__all__ = [
    "Accepted",
    "Acknowledged",
    "Arriving",
    "Batch",
    "Channel",
    "ChannelGap",
    "ChannelGapCause",
    "ChannelItem",
    "ChannelMessage",
    "Cipher",
    "Client",
    "ClientNotification",
    "ClientWarning",
    "ClosedError",
    "Confirmed",
    "CustomCipher",
    "Database",
    "Delivery",
    "Durable",
    "EncryptionError",
    "Failed",
    "FailureCause",
    "FullError",
    "Gap",
    "GapCause",
    "Health",
    "HealthChanged",
    "HealthLevel",
    "History",
    "Interrupted",
    "InvalidError",
    "Item",
    "Kept",
    "Live",
    "LogEntry",
    "Lost",
    "Message",
    "Network",
    "NoPeerError",
    "Notifications",
    "Opened",
    "Outcome",
    "Parts",
    "Peer",
    "PeerDropped",
    "PeerLost",
    "PeerReady",
    "PeerState",
    "Priority",
    "Restamped",
    "ResumedMessage",
    "Sealed",
    "SendFailedError",
    "SendOptions",
    "SendProgress",
    "Sent",
    "Settings",
    "SimulationError",
    "Storage",
    "StorageFailedError",
    "Stored",
    "Subscription",
    "SyncReport",
    "TimedOutError",
    "TooLargeError",
    "UnavailableError",
    "WakuError",
    "WrongKeyError",
    "generate_private_key",
    "generate_symmetric_key",
    "public_key_of",
]

# A client that is still running must not call into an interpreter that is being taken apart.
atexit.register(_native.stop_callbacks)
