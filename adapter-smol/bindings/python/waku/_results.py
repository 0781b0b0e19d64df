"""Turns the generated classes into the package's, which a type checker can tell apart."""

from dataclasses import fields
from datetime import timedelta
from enum import Enum
from typing import Any

from waku import _native, _values

# Each pair has fields of the same names. A test checks that, and that no class is left out.
CLASSES: dict[type, type] = {
    _native.Message: _values.Message,
    _native.Gap: _values.Gap,
    _native.Outcome.CONFIRMED: _values.Confirmed,
    _native.Outcome.ACCEPTED: _values.Accepted,
    _native.Outcome.FAILED: _values.Failed,
    _native.SendProgress.DURABLE: _values.Durable,
    _native.SendProgress.SENT: _values.Sent,
    _native.SendProgress.RESTAMPED: _values.Restamped,
    _native.SendProgress.PARTS: _values.Parts,
    _native.SendProgress.STORED: _values.Stored,
    _native.SendProgress.KEPT: _values.Kept,
    _native.ResumedMessage: _values.ResumedMessage,
    _native.ChannelMessage: _values.ChannelMessage,
    _native.ChannelItem.LOST: _values.Lost,
    _native.ChannelItem.GAP: _values.ChannelGap,
    _native.ChannelItem.ACKNOWLEDGED: _values.Acknowledged,
    _native.ChannelItem.ARRIVING: _values.Arriving,
    _native.LogEntry: _values.LogEntry,
    _native.Health: _values.Health,
    _native.Peer: _values.Peer,
    _native.SyncReport: _values.SyncReport,
    _native.ClientNotification.HEALTH_CHANGED: _values.HealthChanged,
    _native.ClientNotification.LIVE: _values.Live,
    _native.ClientNotification.INTERRUPTED: _values.Interrupted,
    _native.ClientNotification.PEER_READY: _values.PeerReady,
    _native.ClientNotification.PEER_LOST: _values.PeerLost,
    _native.ClientNotification.PEER_DROPPED: _values.PeerDropped,
    _native.ClientNotification.WARNING: _values.ClientWarning,
}

# Each pair has members of the same names.
ENUMS: dict[type, type[Enum]] = {
    _native.GapCause: _values.GapCause,
    _native.FailureCause: _values.FailureCause,
    _native.ChannelGapCause: _values.ChannelGapCause,
    _native.HealthLevel: _values.HealthLevel,
    _native.PeerState: _values.PeerState,
}

# The variants that only wrap a value, which stands for itself in a union, and that value's field.
WRAPPERS: dict[type, str] = {
    _native.Item.MESSAGE: "message",
    _native.Item.GAP: "gap",
    _native.ChannelItem.MESSAGE: "message",
    _native.SendProgress.DONE: "outcome",
}


def convert(value: object) -> Any:  # noqa: ANN401 - the caller knows the type.
    """Converts a result of the library, with all that it holds."""
    kind = type(value)
    if kind in WRAPPERS:
        return convert(getattr(value, WRAPPERS[kind]))
    if kind in CLASSES:
        ours = CLASSES[kind]
        return ours(*(convert(getattr(value, field.name)) for field in fields(ours)))
    if isinstance(value, Enum):
        return ENUMS[kind][value.name]
    if isinstance(value, list):
        return tuple(convert(element) for element in value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value
