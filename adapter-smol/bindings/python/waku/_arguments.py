"""Checks the arguments at which the generated code would give an obscure error, or none."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

from waku._errors import InvalidError

BytesLike: TypeAlias = bytes | bytearray | memoryview


def as_bytes(name: str, value: BytesLike) -> bytes:
    if not isinstance(value, BytesLike):
        raise TypeError(f"{name} must be bytes, not {type(value).__name__}")
    return bytes(value)


def as_list(texts: str | Iterable[str]) -> list[str]:
    """Takes a lone string as one element, and not as its characters."""
    return [texts] if isinstance(texts, str) else list(texts)


def duration(name: str, seconds: float) -> timedelta:
    if not seconds >= 0:
        raise InvalidError(f"{name}: it is {seconds} seconds, but must be zero or more")
    try:
        return timedelta(seconds=seconds)
    except OverflowError:
        return timedelta.max


def optional_duration(name: str, seconds: float | None) -> timedelta | None:
    return None if seconds is None else duration(name, seconds)


def optional_time(name: str, time: datetime | None) -> datetime | None:
    if time is not None and time.utcoffset() is None:
        raise InvalidError(f"{name}: {time} has no time zone, so give it one such as datetime.UTC")
    return time
