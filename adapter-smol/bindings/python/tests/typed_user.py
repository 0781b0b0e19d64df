"""A user's program. mypy checks it against the installed wheel, and nothing runs it.

`assert_type` fails for `Any`, and under --strict so does a `type: ignore` that is not needed.
"""

from datetime import datetime
from typing import assert_never, assert_type

import waku
from waku import sim


async def use(client: waku.Client) -> None:
    delivery = client.send("topic", b"hello", priority=waku.Priority.HIGH)
    assert_type(await delivery, waku.Confirmed | waku.Accepted | waku.Failed)
    assert_type((await client.short_sync(25)).finished, bool)
    assert_type(client.now(), datetime)

    with client.subscribe("topic") as subscription:
        async for item in subscription:
            match item:
                case waku.Message():
                    assert_type(item.payload, bytes)
                case waku.Gap():
                    assert_type(item.cause, waku.GapCause)
                case _:
                    assert_never(item)

    async with client.join("topic", "room") as room:
        assert_type(await anext(room), waku.ChannelItem)

    client.send("topic", "text")  # type: ignore[arg-type]
    client.send("topic", b"hello", ttl=5)  # type: ignore[call-arg]
    waku.Storage.custom(object())  # type: ignore[arg-type]


async def story(world: sim.World) -> int:
    assert_type(world.add_device(use).client, waku.Client)
    return world.trace_hash


assert_type(sim.run(story), int)
