"""The package's exceptions, and how the library's become them."""

from collections.abc import Iterator
from contextlib import contextmanager

from waku import _native


class WakuError(Exception):
    """The base of this package's exceptions."""


class InvalidError(WakuError, ValueError):
    """An argument or a setting cannot be used."""


class TooLargeError(WakuError, ValueError):
    """The message is larger than the network or the channel allows."""


class FullError(WakuError):
    """A queue or a table is full. The call may succeed later."""


class NoPeerError(WakuError):
    """No peer can serve the call."""


class TimedOutError(WakuError, TimeoutError):
    """The timeout passed first."""


class ClosedError(WakuError):
    """The client has shut down, or the handle has been ended."""


class SendFailedError(WakuError):
    """The send has failed. Its outcome says why, and whether it may have gone out."""


class EncryptionError(WakuError):
    """The cipher did not encrypt the message."""


class StorageFailedError(WakuError):
    """Storage cannot be read or written. What it held is still there."""


class WrongKeyError(StorageFailedError):
    """The saved state is encrypted, and its key was not given."""


class UnavailableError(WakuError):
    """The operating system refused."""


class SimulationError(WakuError):
    """The simulator has found a broken promise, has run out of time, or has been used wrongly."""


BY_VARIANT: dict[str, type[WakuError]] = {
    "Invalid": InvalidError,
    "TooLarge": TooLargeError,
    "Full": FullError,
    "NoPeer": NoPeerError,
    "TimedOut": TimedOutError,
    "Closed": ClosedError,
    "SendFailed": SendFailedError,
    "Encryption": EncryptionError,
    "WrongKey": WrongKeyError,
    "StorageFailed": StorageFailedError,
    "Unavailable": UnavailableError,
}


@contextmanager
def typed_errors() -> Iterator[None]:
    """Raises the package's exceptions in place of the generated ones."""
    try:
        yield
    except _native.WakuError as error:
        raise BY_VARIANT[type(error).__name__](str(error)) from None
    except _native.SimulationError as error:
        raise SimulationError(str(error)) from None
