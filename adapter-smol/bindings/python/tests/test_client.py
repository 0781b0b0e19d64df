"""Sending, subscribing and history, in virtual time."""

import asyncio
from datetime import timedelta

import pytest

import waku
from support import CHAT, KEY, OTHER_KEY, Reversing, first, payloads, simulated
from waku import sim

OTHER_TOPIC = "/toychat/2/other/proto"


@simulated
async def test_message_arrives_with_its_fields_and_is_confirmed(world: sim.World) -> None:
    alice, bob = world.add_device().client, world.add_device().client
    lobby = bob.subscribe(CHAT)
    await lobby.live()
    await asyncio.sleep(100.25)
    await alice.wait_for_health(alice.route(CHAT), waku.HealthLevel.SUFFICIENTLY_HEALTHY)
    await asyncio.sleep(2.5)

    sent_at = alice.now()
    delivery = alice.send(CHAT, bytearray(b"hello"), meta=b"note", priority=waku.Priority.HIGH)
    sent, outcome = [step async for step in delivery.progress()]

    message = await anext(lobby)
    assert (message.payload, message.meta, message.hash) == (b"hello", b"note", sent.hash)
    assert (message.content_topic, message.pubsub_topic) == (CHAT, bob.route(CHAT))
    assert (message.timestamp, message.recovered, message.ours) == (sent_at, False, False)
    assert outcome == await delivery
    assert outcome.witness in [peer.id for peer in alice.peers()]


@simulated
async def test_every_task_that_waits_for_a_delivery_gets_its_outcome(world: sim.World) -> None:
    delivery = world.add_device().client.send(CHAT, b"hello")
    impatient = asyncio.ensure_future(delivery)
    waits = asyncio.gather(delivery.outcome(), delivery.sent(), delivery.outcome())
    await asyncio.sleep(0.001)
    impatient.cancel()

    one, _, other = await waits

    assert isinstance(one, waku.Confirmed)
    assert one == other


@simulated
async def test_tasks_that_share_a_subscription_get_each_item_once(world: sim.World) -> None:
    client = world.add_device().client
    lobby = client.subscribe(CHAT)
    await lobby.live()
    readers = asyncio.gather(anext(lobby), anext(lobby), anext(lobby))
    for payload in b"a", b"b", b"c":
        client.send(CHAT, payload)

    assert sorted(message.payload for message in await readers) == [b"a", b"b", b"c"]


@simulated
async def test_failed_sends_say_why(world: sim.World) -> None:
    client = world.add_device().client
    client.pause()
    expiring = client.send(CHAT, b"late", time_to_live=10)
    cancelled = client.send(CHAT, b"never mind")
    cancelled.cancel()

    assert (await cancelled).cause is waku.FailureCause.CANCELLED
    with pytest.raises(waku.SendFailedError):
        await expiring.sent()
    failure = await expiring
    assert (failure.cause, failure.may_have_gone_out) == (waku.FailureCause.EXPIRED, False)


@simulated
async def test_full_outbox_refuses_a_send_and_holds_up_one_that_waits(world: sim.World) -> None:
    client = world.add_device(settings=waku.Settings(outbox_messages=1)).client
    queued = client.send(CHAT, b"first")
    with pytest.raises(waku.FullError):
        client.send(CHAT, b"second")

    waiting = await client.send_when_room(CHAT, b"second")

    assert isinstance(await queued, waku.Confirmed)
    assert isinstance(await waiting, waku.Confirmed)


@simulated
async def test_topics_can_be_added_and_removed(world: sim.World) -> None:
    client = world.add_device().client
    lobby = client.subscribe(CHAT)
    lobby.add_topics(OTHER_TOPIC)
    lobby.remove_topics([CHAT])
    await lobby.live()

    await asyncio.gather(client.send(CHAT, b"removed"), client.send(OTHER_TOPIC, b"added"))

    assert payloads(lobby) == [b"added"]


@simulated
async def test_history_goes_on_from_a_bookmark(world: sim.World) -> None:
    client = world.add_device().client
    for payload in b"a", b"b", b"c":
        await client.send(CHAT, payload)
    since = client.now() - timedelta(hours=1)

    page = [item async for item in client.history(CHAT, since=since, limit=2)]
    rest = [item async for item in client.history(CHAT, since=since, after=page[-1].bookmark)]
    newest = await anext(client.history(CHAT, since=since, newest_first=True))

    assert [message.payload for message in page] == [b"a", b"b"]
    assert [message.payload for message in rest] == [b"c"]
    assert newest.payload == b"c"


@simulated
async def test_history_that_no_store_answers_is_a_gap(world: sim.World) -> None:
    client = world.add_device().client
    for node in world.nodes:
        node.inject(sim.NodeFault.CRASH)
    since = client.now() - timedelta(hours=1)

    [gap] = [item async for item in client.history(CHAT, since=since)]

    assert (gap.content_topic, gap.start, gap.cause) == (CHAT, since, waku.GapCause.NO_STORE)


@simulated
async def test_each_cipher_opens_only_its_own_messages(world: sim.World) -> None:
    client = world.add_device().client
    author, reader = waku.generate_private_key(), waku.generate_private_key()
    symmetric = waku.Cipher.symmetric(KEY, sign_with=author)
    custom = waku.Cipher.custom(Reversing(), overhead=1)
    by_key = client.subscribe(CHAT, cipher=waku.Cipher.symmetric(KEY))
    by_wrong_key = client.subscribe(CHAT, cipher=waku.Cipher.symmetric(OTHER_KEY))
    by_ecies = client.subscribe(CHAT, cipher=waku.Cipher.ecies(decrypt_with=reader))
    by_custom = client.subscribe(CHAT, cipher=custom)
    await by_key.live()

    await client.send(CHAT, b"symmetric", cipher=symmetric)
    await client.send(
        CHAT, b"ecies", cipher=waku.Cipher.ecies(encrypt_to=waku.public_key_of(reader))
    )
    await client.send(CHAT, b"custom", cipher=custom)

    signed = await anext(by_key)
    assert (signed.payload, signed.signer) == (b"symmetric", waku.public_key_of(author))
    assert (payloads(by_ecies), payloads(by_custom)) == ([b"ecies"], [b"custom"])
    assert (payloads(by_wrong_key), by_wrong_key.skipped) == ([], 3)


@simulated
async def test_cipher_that_raises_fails_the_send_and_skips_the_message(world: sim.World) -> None:
    def fail() -> None:
        raise KeyError("the key is gone")

    client = world.add_device().client
    broken = waku.Cipher.custom(Reversing(fail), overhead=1)
    lobby = client.subscribe(CHAT, cipher=broken)
    await lobby.live()

    with pytest.raises(waku.EncryptionError, match="the key is gone"):
        client.send(CHAT, b"hello", cipher=broken)
    await client.send(CHAT, b"<olleh")
    assert (payloads(lobby), lobby.skipped) == ([], 1)


@simulated
async def test_unsubscribing_ends_the_waits_of_other_tasks(world: sim.World) -> None:
    client = world.add_device().client
    client.pause()
    with client.subscribe(CHAT) as lobby:
        with pytest.raises(TimeoutError):
            await lobby.live(timeout=5)
        reading = asyncio.ensure_future(anext(lobby, "ended"))
        going_live = asyncio.create_task(lobby.live())
        await asyncio.sleep(1)

    assert await reading == "ended"
    with pytest.raises(waku.ClosedError, match="the subscription has ended"):
        await going_live


@simulated
async def test_handles_outlive_their_client(world: sim.World) -> None:
    client = world.add_device().client
    client.pause()
    lobby, room = client.subscribe(CHAT), client.join(OTHER_TOPIC, "room")
    past, news = client.history(CHAT), client.notifications()
    deliveries = [client.send(CHAT, b"hello"), room.send(b"hello")]

    await client.shutdown(0)

    for items in lobby, room, past:
        assert not any([isinstance(item, waku.Message) async for item in items])
    assert not any([isinstance(item, waku.PeerReady) async for item in news])
    for delivery in deliveries:
        delivery.cancel()
        assert (await delivery).cause is waku.FailureCause.CLOSED
    for call in (
        lambda: client.send(CHAT, b"hello"),
        lambda: client.subscribe(CHAT),
        lambda: client.history(CHAT),
        lambda: client.join(CHAT, "room"),
        lambda: lobby.add_topics(OTHER_TOPIC),
        lambda: room.send(b"hello"),
    ):
        with pytest.raises(waku.ClosedError):
            call()
    for wait in lobby.live, lobby.caught_up, room.live, lambda: client.short_sync(1):
        with pytest.raises(waku.ClosedError):
            await wait()
    await room.leave()


@simulated
async def test_removed_peer_is_dropped(world: sim.World) -> None:
    client = world.add_device().client
    news = client.notifications()
    lobby = client.subscribe(CHAT)
    await lobby.live()
    ready = await first(news, waku.PeerReady)
    assert client.health(client.route(CHAT)).level is not waku.HealthLevel.UNHEALTHY

    client.remove_peer(ready.peer)

    assert await first(news, waku.PeerDropped) == waku.PeerDropped(ready.peer)
    assert ready.peer not in [peer.id for peer in client.peers()]
