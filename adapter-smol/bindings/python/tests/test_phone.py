"""The calls that a phone makes, in virtual time."""

import asyncio

import waku
from support import CHAT, payloads, simulated
from waku import sim


def connections(client: waku.Client) -> int:
    return sum(peer.state is waku.PeerState.READY for peer in client.peers())


@simulated
async def test_paused_client_catches_up_once_it_is_resumed_and_unmetered(world: sim.World) -> None:
    alice, phone = world.add_device().client, world.add_device().client
    lobby = phone.subscribe(CHAT)
    await lobby.live()
    phone.pause()
    await asyncio.sleep(60)
    await alice.send(CHAT, b"missed")
    await asyncio.sleep(60)
    assert (connections(phone), payloads(lobby)) == (0, [])

    phone.set_metered(True)
    phone.resume()
    await asyncio.sleep(60)
    assert (lobby.is_live, payloads(lobby)) == (True, [])

    phone.set_metered(False)
    await asyncio.sleep(10)
    assert payloads(lobby) == [b"missed"]


@simulated
async def test_change_of_network_mends_dead_connections_at_once(world: sim.World) -> None:
    alice, phone = world.add_device().client, world.add_device()
    phone.client.set_low_power(True)
    lobby = phone.client.subscribe(CHAT)
    await asyncio.sleep(100)
    phone.inject(sim.DeviceFault.SILENT_BREAK)
    alice.send(CHAT, b"hello")
    await asyncio.sleep(30)
    assert payloads(lobby) == [], "in low-power mode, no ping has found the break yet"

    phone.client.network_changed()

    async with asyncio.timeout(10):
        assert (await anext(lobby)).payload == b"hello"


def test_low_power_keeps_no_spare_connections() -> None:
    async def count(world: sim.World) -> list[int]:
        clients = [
            world.add_device(settings=waku.Settings(low_power=on)).client for on in (False, True)
        ]
        subscriptions = [client.subscribe(CHAT) for client in clients]
        await asyncio.sleep(120)
        assert all(subscription.is_live for subscription in subscriptions)
        return [connections(client) for client in clients]

    normal, low_power = sim.run(count, nodes=6)

    assert low_power < normal


@simulated
async def test_short_sync_sends_and_fetches_and_says_what_is_left(world: sim.World) -> None:
    alice, device = world.add_device().client, world.add_device(storage=True)
    phone = device.client
    lobby = phone.subscribe(CHAT)
    await lobby.live()
    phone.pause()
    await asyncio.sleep(60)
    await alice.send(CHAT, b"missed")
    queued = phone.send("/toychat/2/other/proto", b"queued")

    device.inject(sim.DeviceFault.BLACK_HOLE)
    assert await phone.short_sync(25) == waku.SyncReport(False, 1, 1)
    device.lift(sim.DeviceFault.BLACK_HOLE)
    assert await phone.short_sync(25) == waku.SyncReport(True, 0, 0)

    assert payloads(lobby) == [b"missed"]
    assert not isinstance(await queued, waku.Failed)
    assert connections(phone) == 0
