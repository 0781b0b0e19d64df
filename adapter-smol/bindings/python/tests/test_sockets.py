"""The client in real time, against `waku serve`."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

import shout
import waku
from support import (
    CHAT,
    HANG_SECONDS,
    NETWORK,
    MemoryDatabase,
    Node,
    Reversing,
    first,
    on_sockets,
    payloads,
)


@on_sockets
async def test_exchange_goes_on_after_the_only_node_has_died_and_come_back(node: Node) -> None:
    # One node can confirm nothing, and the bot would wait for that before it reads on.
    settings = waku.Settings(confirmation=False)
    async with (
        waku.Client(NETWORK, node.address, settings=settings) as alice,
        waku.Client(NETWORK, node.address, settings=settings) as bob,
    ):
        news = alice.notifications()
        replies = alice.subscribe(shout.REPLIES)
        bobs_news = bob.notifications()
        bot = asyncio.create_task(shout.shout(bob))
        await replies.live()
        await first(bobs_news, waku.Live)
        alice.send(shout.REQUESTS, b"before")
        assert (await first(replies, waku.Message)).payload == b"BEFORE"

        node.kill()
        assert (await first(news, waku.Interrupted)).subscription == replies.id
        assert not replies.is_live
        alice.send(shout.REQUESTS, b"during")
        node.restart()

        assert (await first(replies, waku.Message)).payload == b"DURING"
        await replies.live()
        bot.cancel()
        await asyncio.gather(alice.shutdown(0), bob.shutdown(0))


@on_sockets
async def test_what_was_missed_without_a_node_is_recovered_from_another(
    start_node: Callable[[], Node],
) -> None:
    survivor, _, doomed = start_node(), start_node(), start_node()
    settings = waku.Settings(peer_exchange=False, confirmation=False)
    async with (
        waku.Client(NETWORK, survivor.address, settings=settings) as alice,
        waku.Client(NETWORK, doomed.address, settings=settings) as bob,
    ):
        news = bob.notifications()
        lobby = bob.subscribe(CHAT)
        await lobby.live()
        doomed.kill()
        await first(news, waku.PeerLost)
        await alice.send(CHAT, b"missed").sent()

        bob.add_peer(survivor.address)

        message = await anext(lobby)
        assert (message.payload, message.recovered) == (b"missed", True)


@on_sockets
async def test_reads_that_are_cancelled_at_any_moment_lose_nothing(node: Node) -> None:
    sent = [b"%03d" % number for number in range(200)]
    received = []
    async with waku.Client(NETWORK, node.address) as client:
        lobby = client.subscribe(CHAT)
        await lobby.live()

        async def read() -> None:
            async for message in lobby:
                received.append(message.payload)

        for payload in sent:
            delivery = client.send(CHAT, payload)
            reader = asyncio.create_task(read())
            for _ in range(int(payload) % 20):
                await asyncio.sleep(0)
            reader.cancel()
        await delivery.sent()
        while len(received) < len(sent):
            received.append((await anext(lobby)).payload)
        await client.shutdown(0)

    assert sorted(received + payloads(lobby)) == sent


@on_sockets
async def test_cipher_and_database_can_call_their_own_client(node: Node) -> None:
    callers = set()

    def call_back(caller: str) -> None:
        # These take the client's lock, and those of the handles that the cipher serves.
        for handle in handles:
            handle.acknowledge()
            client.peers()
            callers.add(caller)

    class CallingDatabase(MemoryDatabase):
        def save(self, batch: waku.Batch) -> None:
            call_back("database")
            super().save(batch)

    handles = []
    storage = waku.Storage.custom(CallingDatabase())
    async with waku.Client(NETWORK, node.address, storage=storage) as client:
        for_lobby = waku.Cipher.custom(Reversing(lambda: call_back("lobby")), overhead=1)
        for_room = waku.Cipher.custom(Reversing(lambda: call_back("room")), overhead=1)
        lobby = client.subscribe(CHAT, cipher=for_lobby)
        room = client.join("/toychat/2/room/proto", "room", cipher=for_room)
        handles += [lobby, room]
        await lobby.live()

        client.send(CHAT, b"hello", cipher=for_lobby)
        assert (await anext(lobby)).payload == b"hello"
        await room.send(b"hello").sent()
        await client.shutdown(0)

    assert callers == {"database", "lobby", "room"}


@on_sockets
async def test_item_that_was_awaited_but_not_taken_comes_again_after_a_restart(
    node: Node, tmp_path: Path
) -> None:
    storage = waku.Storage.directory(tmp_path / "state")
    settings = waku.Settings(confirmation=False)
    async with waku.Client(NETWORK, node.address, storage=storage, settings=settings) as client:
        lobby = client.subscribe(CHAT)
        await lobby.live()
        await client.send(CHAT, b"taken")
        assert (await anext(lobby)).payload == b"taken"
        await client.send(CHAT, b"not taken")
        # This is how far a read gets if it is cancelled just as the item arrives.
        assert await lobby._inner.ready()
        lobby.acknowledge()

    async with waku.Client(NETWORK, node.address, storage=storage) as client:
        lobby = client.subscribe(CHAT)
        await lobby.caught_up()
        assert payloads(lobby) == [b"not taken"]


EXITS_WHILE_BUSY = """
import sys, threading, waku

is_saving = threading.Event()

class Database:
    def load(self): return []
    def save(self, batch): is_saving.set()

storage = waku.Storage.custom(Database())
client = waku.Client(waku.Network.cluster(66, 8), sys.argv[1], storage=storage)
lobby = client.subscribe("/toychat/2/lobby/proto")
for number in range(500):
    client.send("/toychat/2/lobby/proto", b"hello")
is_saving.wait()
"""


@pytest.mark.parametrize("_attempt", range(3))
def test_program_can_exit_while_its_client_is_busy(node: Node, _attempt: int) -> None:
    command = [sys.executable, "-c", EXITS_WHILE_BUSY, node.address]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert (ended.returncode, ended.stderr) == (0, "")
