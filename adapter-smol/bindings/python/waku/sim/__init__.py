"""The simulator: real clients and service nodes in virtual time, under plain asyncio.

`run` takes the place of `asyncio.run`. Its event loop shares one clock with a simulated network, so
`asyncio.sleep(3600)` returns at once, with all that would have happened in that hour. One seed
gives one run, as long as the code takes its time from the loop or from `Client.now`, and does not
depend on threads, sockets, unseeded randomness or the order of a set.
"""

from waku.sim._hosts import App, Device, DeviceFault, Node, NodeFault
from waku.sim._world import World, run

__all__ = ["App", "Device", "DeviceFault", "Node", "NodeFault", "World", "run"]
