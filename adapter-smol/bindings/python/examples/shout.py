"""A bot that answers each request in capitals. Give it the multiaddr of a node on cluster 66."""

import asyncio
import sys

import waku

REQUESTS = "/shout/1/request/text"
REPLIES = "/shout/1/reply/text"


async def shout(client: waku.Client) -> None:
    with client.subscribe(REQUESTS) as requests:
        async for item in requests:
            match item:
                case waku.Message(payload=payload):
                    # The next turn of the loop acknowledges the request, so save the reply first.
                    await client.send(REPLIES, payload.upper()).durable()
                case waku.Gap(start=start, end=end):
                    print(f"Requests from {start} to {end} may be missing.", file=sys.stderr)


async def main(address: str) -> None:
    async with waku.Client(waku.Network.cluster(66, 8), address) as client:
        await shout(client)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
