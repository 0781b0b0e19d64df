"""Channels, in virtual time."""

import asyncio

import pytest

import waku
from support import CHAT, KEY, OTHER_KEY, first, simulated
from waku import sim


@simulated
async def test_messages_come_in_order_and_are_acknowledged(world: sim.World) -> None:
    alice, bob = world.add_device(), world.add_device()
    cipher = waku.Cipher.symmetric(KEY)
    async with (
        alice.client.join(CHAT, "room", cipher=cipher, report_acknowledgements=True) as hers,
        bob.client.join(CHAT, "room", cipher=cipher, participant="bob") as his,
    ):
        await asyncio.gather(hers.live(), his.caught_up())
        bob.inject(sim.DeviceFault.BLACK_HOLE, 60)
        contents = [b"one", b"two", b"three"]
        deliveries = [await hers.send_when_room(content) for content in contents]

        received = [await first(his, waku.ChannelMessage) for _ in contents]

        assert [message.content for message in received] == contents
        assert [message.id for message in received] == [delivery.id for delivery in deliveries]
        assert received[0].sender == hers.participant
        assert await deliveries[-1] == waku.Confirmed(witness="bob")
        assert (await first(hers, waku.Acknowledged)).participant == "bob"
        assert [entry.id for entry in hers.log()] == [entry.id for entry in his.log()]
        assert hers.log()[0].acknowledged_by == ("bob",)

        his.send_ephemeral(b"typing")
        typing = await first(hers, waku.ChannelMessage)
        assert (typing.content, typing.clock) == (b"typing", None)


@simulated
async def test_large_message_is_counted_in_parts(world: sim.World) -> None:
    hers = world.add_device().client.join(CHAT, "room")
    his = world.add_device().client.join(CHAT, "room", report_arriving=True)
    await his.caught_up()
    photo = bytes(range(256)) * 1200

    delivery = hers.send(photo)

    assert (await first(his, waku.Arriving)).total == 3
    assert (await first(his, waku.ChannelMessage)).content == photo
    assert waku.Parts(sent=1, total=3) in [step async for step in delivery.progress()]


@simulated
async def test_newcomer_reads_the_past_only_with_the_earlier_key(world: sim.World) -> None:
    old, new = waku.Cipher.symmetric(KEY), waku.Cipher.symmetric(OTHER_KEY)
    room = world.add_device().client.join(CHAT, "room", cipher=old)
    await room.send(b"old").sent()
    room.change_cipher(new)
    await room.send(b"new").sent()

    member = world.add_device().client.join(CHAT, "room", cipher=new, earlier_ciphers=[old])
    newcomer = world.add_device().client.join(CHAT, "room", cipher=new)

    assert [(await anext(member)).content for _ in range(2)] == [b"old", b"new"]
    assert (await anext(newcomer)).cause is waku.ChannelGapCause.OTHER_KEY
    assert (await anext(newcomer)).content == b"new"


@pytest.mark.parametrize("storage", [False, True])
def test_channel_can_be_joined_again_while_its_old_handles_exist(storage: bool) -> None:
    async def rejoin(world: sim.World) -> None:
        client = world.add_device(storage=storage).client
        client.pause()
        room = client.join(CHAT, "room")
        delivery = room.send(b"hello")
        await asyncio.sleep(1)
        with pytest.raises(waku.InvalidError, match="leave it first"):
            client.join(CHAT, "room")

        await room.leave()
        again = client.join(CHAT, "room")

        assert [resumed.id for resumed in again.resumed()] == ([delivery.id] if storage else [])
        assert (await delivery).cause is waku.FailureCause.CLOSED
        with pytest.raises(waku.ClosedError, match="the channel has been left"):
            room.send(b"hello")

    sim.run(rejoin)
