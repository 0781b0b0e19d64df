"""The simulator, as the author of a bot uses it."""

import asyncio
from datetime import timedelta

import pytest

import waku
from shout import REPLIES, REQUESTS, shout
from support import CHAT, KEY, payloads, simulated
from waku import sim


@simulated
async def test_bot_answers_every_request_through_an_outage_and_a_kill(world: sim.World) -> None:
    bob = world.add_device(shout, storage=True)
    alice = world.add_device().client
    replies = alice.subscribe(REPLIES)
    await asyncio.sleep(5)

    for fault in sim.DeviceFault.BLACK_HOLE, sim.DeviceFault.KILL, sim.DeviceFault.QUIT:
        bob.inject(fault, 60)
        await asyncio.sleep(30)
        alice.send(REQUESTS, fault.name.lower().encode())
        await asyncio.sleep(20)
        assert payloads(replies) == []
        await asyncio.sleep(120)
        assert payloads(replies) == [fault.name.encode()]


@simulated
async def test_loop_and_clients_share_one_clock(world: sim.World) -> None:
    client = world.add_device().client
    loop = asyncio.get_running_loop()
    start = client.now()

    await asyncio.sleep(3600.125)
    assert (loop.time(), client.now() - start) == (3600.125, timedelta(seconds=3600.125))

    assert await asyncio.to_thread(loop.time) == 3600.125

    # A timer's callback runs right after the world has, without another turn of the loop.
    seen = loop.create_future()
    loop.call_later(0.25, lambda: seen.set_result(client.now()))
    assert await seen - start == timedelta(seconds=3600.375)


@simulated
async def test_task_is_woken_at_the_moment_of_its_event(world: sim.World) -> None:
    client = world.add_device().client
    client.pause()
    await asyncio.sleep(0.5)

    await client.send(CHAT, b"hello", time_to_live=7)

    assert asyncio.get_running_loop().time() == 7.5


def test_one_seed_gives_one_run() -> None:
    async def story(world: sim.World) -> tuple[int, list[tuple[float, str]]]:
        cipher = waku.Cipher.symmetric(KEY)
        seen = []

        async def listen(client: waku.Client) -> None:
            async for item in client.subscribe(CHAT, cipher=cipher):
                seen.append((asyncio.get_running_loop().time(), repr(item)))

        alice, bob = world.add_device().client, world.add_device(listen, storage=True)
        await asyncio.sleep(5)
        world.inject_random_faults([bob], 30)
        for number in range(10):
            alice.send(CHAT, b"%d" % number, cipher=cipher)
            await asyncio.sleep(3)
        await asyncio.sleep(300)
        return world.trace_hash, seen

    runs = [sim.run(story, seed=seed) for seed in range(4)]

    assert runs == [sim.run(story, seed=seed) for seed in range(4)]
    assert len({trace_hash for trace_hash, _ in runs}) == 4
    assert any(seen for _, seen in runs)


@simulated
async def test_kill_cancels_all_tasks_of_the_app_and_no_other(world: sim.World) -> None:
    tasks = []

    async def app(client: waku.Client) -> None:
        async with client:
            tasks.append(asyncio.create_task(asyncio.sleep(1000)))
            try:
                await asyncio.sleep(1000)
            finally:
                client.send(CHAT, b"last words")

    lobby = world.add_device().client.subscribe(CHAT)
    bystander = asyncio.create_task(asyncio.sleep(1000))
    device = world.add_device(app)
    killed_client = device.client
    await asyncio.sleep(5)

    device.inject(sim.DeviceFault.KILL)
    assert not device.is_running
    device.lift(sim.DeviceFault.KILL)
    await asyncio.sleep(60)

    assert [task.cancelled() for task in [*tasks, bystander]] == [True, False, False]
    assert device.client is not killed_client
    assert payloads(lobby) == []


def test_error_of_an_app_fails_the_test_and_names_the_seed() -> None:
    async def app(client: waku.Client) -> None:
        await asyncio.sleep(12)
        client.send("no topic", b"hello")

    async def story(world: sim.World) -> None:
        world.add_device(app)
        async with world.add_device().client as client:
            client.send(CHAT, b"hello")
            await asyncio.sleep(100)

    with pytest.raises(waku.InvalidError) as raised:
        sim.run(story, seed=7)

    assert raised.value.__notes__ == [
        "It was raised by the app of device 0.",
        "The simulation had seed 7, and had run for 12.000 s.",
    ]


def test_wait_for_what_never_comes_ends_at_the_limit() -> None:
    async def story(world: sim.World) -> None:
        await anext(world.add_device().client.subscribe(CHAT))

    with pytest.raises(waku.SimulationError, match="has not ended within 600 virtual seconds"):
        sim.run(story, limit=600)


def test_handles_outlive_their_world() -> None:
    async def story(world: sim.World) -> sim.Device:
        return world.add_device()

    device = sim.run(story)

    with pytest.raises(waku.ClosedError):
        device.client.send(CHAT, b"hello")
    with pytest.raises(waku.SimulationError, match="the simulation has ended"):
        device.inject(sim.DeviceFault.RESET)


@simulated
async def test_bad_settings_are_refused_and_the_world_goes_on(world: sim.World) -> None:
    with pytest.raises(waku.InvalidError, match="pool_size"):
        world.add_device(settings=waku.Settings(pool_size=0))
    with pytest.raises(waku.InvalidError, match="no proxy"):
        world.add_device(settings=waku.Settings(proxy="127.0.0.1:9050"))

    assert isinstance(await world.add_device().client.send(CHAT, b"hello"), waku.Confirmed)
