"""One simulation, from its start to its end."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from waku import _native
from waku._arguments import duration
from waku._client import Client
from waku._errors import InvalidError, SimulationError, typed_errors
from waku._settings import Settings, native_settings
from waku.sim._hosts import App, Device, Node, make_task
from waku.sim._loop import NANOS_PER_SECOND, VirtualLoop

T = TypeVar("T")

# The virtual seconds after which a test is taken to wait for something that will never come.
DEFAULT_LIMIT = 6 * 3600.0


class World:
    """Service nodes and devices in virtual time. `run` makes it."""

    nodes: tuple[Node, ...]
    """The service nodes, which all relay with each other."""

    def __init__(self, seed: int, nodes: int) -> None:
        with typed_errors():
            self._simulation = _native.Simulation(seed, nodes)
        self.nodes = tuple(Node(self._simulation, number) for number in range(nodes))
        self._devices: list[Device] = []
        self._nanos = 0
        self._has_ended = False
        self._test: asyncio.Task[Any] | None = None
        self._failure: BaseException | None = None

    @property
    def trace_hash(self) -> int:
        """A hash of every byte that has arrived and all that clients have reported, with times."""
        with typed_errors():
            return self._simulation.trace_hash()

    def add_device(
        self, app: App | None = None, *, storage: bool = False, settings: Settings | None = None
    ) -> Device:
        """Adds a device whose client knows every node.

        `app` is run as a task, and again with a new client after each kill or quit. If it raises,
        so does `run`. With `storage`, the client starts again from a simulated disk.
        """
        with typed_errors():
            number = self._simulation.add_device(storage, native_settings(settings))
        device = Device(
            self._simulation, number, app, handle_events=self._handle_events, fail=self._fail
        )
        self._devices.append(device)
        self._handle_events()
        return device

    def inject_random_faults(self, devices: Iterable[Device], seconds: float) -> None:
        """Draws faults from the seed, which begin in the next `seconds` or soon after.

        They befall the nodes and these devices. Some lose messages for good, and a few last 25
        minutes. Half of all seeds also kill one of the devices, or make it quit.
        """
        numbers = [device._number for device in devices]
        with typed_errors():
            self._simulation.inject_random_faults(numbers, duration("seconds", seconds))

    async def _supervise(
        self, test: Callable[["World"], Coroutine[Any, Any, T]], limit: float
    ) -> T:
        loop = asyncio.get_running_loop()
        loop.set_task_factory(make_task)
        self._test = asyncio.current_task()
        overdue = SimulationError(f"the test has not ended within {limit:g} virtual seconds")
        timer = loop.call_later(limit, self._fail, overdue)
        try:
            return await test(self)
        finally:
            timer.cancel()

    def _advance(self, nanos: int) -> int:
        """Lets up to `nanos` pass, and returns the time. The event loop calls it to sleep."""
        if self._has_ended:
            # Tasks may still sleep while they clean up.
            self._nanos += nanos
        else:
            try:
                with typed_errors():
                    self._nanos = self._simulation.run(nanos)
            except SimulationError as error:
                self._fail(error)
        self._handle_events()
        return self._nanos

    def _handle_events(self) -> None:
        # A killed app's tasks are cancelled before they can see that their client has ended.
        events: list[Any] = self._simulation.take_events()
        for event in events:
            device = self._devices[event.device]
            if event.is_killed():
                device._cancel_tasks()
            elif not self._has_ended:
                device._start(Client._wrap(event.client))
        self._simulation.wake_tasks()

    def _fail(self, error: BaseException) -> None:
        """Ends the test with this error, unless an earlier one has."""
        if self._failure is None:
            self._failure = error
            if self._test is not None:
                self._test.cancel()
            self._end()

    def _end(self) -> None:
        self._has_ended = True
        self._simulation.end()
        for device in self._devices:
            device._cancel_tasks()
        self._handle_events()


def run(
    test: Callable[[World], Coroutine[Any, Any, T]],
    *,
    seed: int = 0,
    nodes: int = 3,
    limit: float = DEFAULT_LIMIT,
) -> T:
    """Runs `test` in virtual time, as `asyncio.run` does in real time, and returns its result.

    It raises what the test or an app raises, and `SimulationError` after `limit` virtual seconds.
    """
    if nodes < 1:
        raise InvalidError(f"nodes: a world needs at least one, but has been given {nodes}")
    world = World(seed, nodes)
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(world._advance)) as runner:
        try:
            result = runner.run(world._supervise(test, limit))
        except (Exception, asyncio.CancelledError) as error:
            # If something else has failed first, this is only its consequence.
            world._failure = world._failure or error
        finally:
            seconds = world._nanos / NANOS_PER_SECOND
            world._end()
    if world._failure is not None:
        world._failure.add_note(f"The simulation had seed {seed}, and had run for {seconds:.3f} s.")
        raise world._failure
    return result
