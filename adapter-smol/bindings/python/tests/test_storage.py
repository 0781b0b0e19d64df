"""Storage, on clients that have no peer."""

from pathlib import Path

import pytest

import waku
from support import CHAT, KEY, NETWORK, OTHER_KEY, MemoryDatabase, on_sockets


async def queue_and_stop(storage: waku.Storage) -> waku.Delivery:
    client = waku.Client(NETWORK, storage=storage)
    delivery = client.send(CHAT, b"a secret")
    await delivery.durable()
    await client.shutdown(0)
    return delivery


@on_sockets
async def test_queued_message_is_resumed_from_a_directory(tmp_path: Path) -> None:
    storage = waku.Storage.directory(tmp_path)
    delivery = await queue_and_stop(storage)
    assert [type(step) async for step in delivery.progress()] == [
        waku.Durable,
        waku.Kept,
        waku.Failed,
    ]

    client = waku.Client(NETWORK, storage=storage)
    [resumed] = client.resumed()
    await client.shutdown(0)

    assert resumed.id == delivery.id
    assert resumed.resumed_message == waku.ResumedMessage(CHAT, b"a secret")


@on_sockets
async def test_directory_serves_one_client_at_a_time(tmp_path: Path) -> None:
    storage = waku.Storage.directory(tmp_path)
    async with waku.Client(NETWORK, storage=storage):
        with pytest.raises(waku.StorageFailedError, match="in use by another client"):
            waku.Client(NETWORK, storage=storage)


@on_sockets
async def test_encrypted_directory_opens_only_with_its_key(tmp_path: Path) -> None:
    await queue_and_stop(waku.Storage.directory(tmp_path, key=KEY))

    for key in None, OTHER_KEY:
        with pytest.raises(waku.WrongKeyError):
            waku.Client(NETWORK, storage=waku.Storage.directory(tmp_path, key=key))
    client = waku.Client(NETWORK, storage=waku.Storage.directory(tmp_path, key=KEY))
    assert len(client.resumed()) == 1
    await client.shutdown(0)


@pytest.mark.parametrize("key", [None, KEY])
@on_sockets
async def test_own_database_sees_plaintext_only_without_a_key(key: str | None) -> None:
    database = MemoryDatabase()
    await queue_and_stop(waku.Storage.custom(database, key=key))

    assert any(b"a secret" in value for value in database.records.values()) == (key is None)
    client = waku.Client(NETWORK, storage=waku.Storage.custom(database, key=key))
    assert client.resumed()[0].resumed_message.payload == b"a secret"
    await client.shutdown(0)


@on_sockets
async def test_forgotten_channel_is_erased_from_the_database() -> None:
    database = MemoryDatabase()
    async with waku.Client(NETWORK, storage=waku.Storage.custom(database)) as client:
        room = client.join(CHAT, "room")
        await room.send(b"a secret").durable()
        assert any(b"a secret" in value for value in database.records.values())

        await room.forget()

        assert not any(b"a secret" in value for value in database.records.values())
        assert database.has_erased


@on_sockets
async def test_database_that_cannot_save_ends_the_client_with_its_reason() -> None:
    class FullDatabase(MemoryDatabase):
        def save(self, batch: waku.Batch) -> None:
            raise OSError("the disk is full")

    client = waku.Client(NETWORK, storage=waku.Storage.custom(FullDatabase()))
    with pytest.raises(waku.StorageFailedError, match="the disk is full"):
        await client.closed()


def test_database_that_loads_nonsense_is_refused() -> None:
    database = MemoryDatabase()
    database.records["key"] = b"value"
    with pytest.raises(waku.StorageFailedError, match="a key must be bytes, not str"):
        waku.Client(NETWORK, storage=waku.Storage.custom(database))
