"""The ciphers of version 1 payloads, their keys, and the application's own ciphers."""

from dataclasses import dataclass
from typing import Protocol, Self

from waku import _native
from waku._arguments import as_bytes
from waku._errors import typed_errors


@dataclass(frozen=True, slots=True)
class Sealed:
    """The two fields of a message that a cipher writes and reads."""

    payload: bytes
    version: int = 0
    """The message's version, which names the scheme. An application's own scheme uses 0."""


@dataclass(frozen=True, slots=True)
class Opened:
    """The result of decrypting a payload."""

    plaintext: bytes
    signer: bytes | None = None
    """The public key that has signed the plaintext, if any."""


class CustomCipher(Protocol):
    """An encryption scheme of the application's own. Each payload must open by itself.

    A channel calls it from the thread that does all networking. It may call the client, but must
    not block on one of the client's waits.
    """

    def seal(self, plaintext: bytes, /) -> Sealed:
        """Encrypts a message. If this raises, the send fails."""

    def open(self, sealed: Sealed, /) -> Opened | None:
        """Decrypts an untrusted payload. If this gives `None` or raises, the message is skipped."""


class Cipher:
    """Encrypts and decrypts payloads. One of the class methods makes it. All keys are in hex."""

    def __init__(self, inner: _native.Cipher) -> None:
        self._inner = inner

    @classmethod
    def plain(cls) -> Self:
        """No encryption. It stands for a time without a key among a channel's earlier ciphers."""
        return cls(_native.Cipher.plain())

    @classmethod
    def symmetric(cls, key: str, *, sign_with: str | None = None) -> Self:
        """AES-256-GCM under a shared key."""
        with typed_errors():
            return cls(_native.Cipher.symmetric(key, sign_with))

    @classmethod
    def ecies(
        cls,
        *,
        encrypt_to: str | None = None,
        decrypt_with: str | None = None,
        sign_with: str | None = None,
    ) -> Self:
        """ECIES on secp256k1. It encrypts to a public key, and decrypts with a private one."""
        with typed_errors():
            return cls(_native.Cipher.ecies(encrypt_to, decrypt_with, sign_with))

    @classmethod
    def custom(cls, scheme: CustomCipher, *, overhead: int, key_id: bytes | None = None) -> Self:
        """A scheme of the application's own, which adds at most `overhead` bytes to a payload.

        `key_id` lets a channel tell which messages a participant cannot open. Two ciphers that open
        each other's payloads must have the same one. Only a short hash of it is published.
        """
        return cls(_native.Cipher.custom(_CipherAdapter(scheme), overhead, key_id))


class _CipherAdapter(_native.CustomCipher):
    def __init__(self, scheme: CustomCipher) -> None:
        self._scheme = scheme

    def seal(self, plaintext: bytes) -> _native.Sealed:
        sealed = self._scheme.seal(plaintext)
        return _native.Sealed(payload=as_bytes("payload", sealed.payload), version=sealed.version)

    def open(self, sealed: _native.Sealed) -> _native.Opened | None:
        opened = self._scheme.open(Sealed(sealed.payload, sealed.version))
        if opened is None:
            return None
        plaintext = as_bytes("plaintext", opened.plaintext)
        return _native.Opened(plaintext=plaintext, signer=opened.signer)


def native_cipher(cipher: Cipher | None) -> _native.Cipher | None:
    return None if cipher is None else cipher._inner


def generate_symmetric_key() -> str:
    """Makes a key for `Cipher.symmetric` or for storage."""
    with typed_errors():
        return _native.generate_symmetric_key()


def generate_private_key() -> str:
    """Makes a private key for ECIES or for signing."""
    with typed_errors():
        return _native.generate_private_key()


def public_key_of(private_key: str) -> str:
    """The public key of a private key. A message that the key has signed names it as `signer`."""
    with typed_errors():
        return _native.public_key_of(private_key)
