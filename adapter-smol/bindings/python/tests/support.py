"""What the tests share."""

import asyncio
import functools
import json
import os
import subprocess
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import waku
from waku import sim

T = TypeVar("T")

CHAT = "/toychat/2/lobby/proto"
NETWORK = waku.Network.cluster(66, 8)
KEY = "11" * 32
OTHER_KEY = "22" * 32

# Only a test that has hung gets this far.
HANG_SECONDS = 120


def on_sockets(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Runs an async test in real time."""

    @functools.wraps(test)
    def run(**fixtures: object) -> None:
        asyncio.run(asyncio.wait_for(test(**fixtures), HANG_SECONDS))

    return run


def simulated(test: Callable[[sim.World], Coroutine[Any, Any, None]]) -> Callable[[], None]:
    """Runs an async test in virtual time."""

    def run() -> None:
        sim.run(test)

    return run


async def first(items: AsyncIterator[object], kind: type[T]) -> T:
    """Reads up to the next item of this kind."""
    async for item in items:
        if isinstance(item, kind):
            return item
    raise AssertionError(f"the items have ended without a {kind.__name__}")


def payloads(items: waku.Subscription) -> list[bytes]:
    """Takes the messages that have arrived. Waku promises no order, so they are sorted."""
    return sorted(item.payload for item in iter(items.next_ready, None))


class Node:
    """A service node on loopback, run by the `waku` program that the variable WAKU names."""

    def __init__(self, key_file: Path, peers: list["Node"]) -> None:
        self._flags = [f"--key-file={key_file}", *(f"--peer={peer.address}" for peer in peers)]
        self._start("/ip4/127.0.0.1/tcp/0")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def restart(self) -> None:
        """Starts it again, under the same address and with an empty Store."""
        self._start(self.address.partition("/p2p/")[0])

    def _start(self, listen: str) -> None:
        command = [os.environ["WAKU"], "serve", "--cluster=66", f"--listen={listen}", *self._flags]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.address: str = json.loads(self._process.stdout.readline())["address"]


class MemoryDatabase:
    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        self.has_erased = False

    def load(self) -> list[tuple[bytes, bytes]]:
        return list(self.records.items())

    def save(self, batch: waku.Batch) -> None:
        self.records.update(batch.writes)
        for key in batch.deletes:
            self.records.pop(key, None)
        self.has_erased |= batch.must_erase


class Reversing:
    """A cipher that reverses its input, and calls `hook` each time."""

    def __init__(self, hook: Callable[[], object] = lambda: None) -> None:
        self._hook = hook

    def seal(self, plaintext: bytes) -> waku.Sealed:
        self._hook()
        return waku.Sealed(b"<" + plaintext[::-1])

    def open(self, sealed: waku.Sealed) -> waku.Opened | None:
        self._hook()
        return waku.Opened(sealed.payload[:0:-1]) if sealed.payload.startswith(b"<") else None
