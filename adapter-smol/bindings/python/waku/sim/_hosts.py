"""The devices and the nodes of a simulation, and what can go wrong with each."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from typing import Any, TypeAlias

from waku import _native
from waku._arguments import optional_duration
from waku._client import Client
from waku._errors import WakuError, typed_errors

App: TypeAlias = Callable[[Client], Coroutine[Any, Any, object]]


class DeviceFault(Enum):
    """Something that goes wrong with a device."""

    BLACK_HOLE = auto()
    """No packet passes to or from the device."""
    RESET = auto()
    """Once: its connections are reset, and both ends learn of it."""
    SILENT_BREAK = auto()
    """Once: its connections go dead and neither end is told, as when its address changes."""
    KILL = auto()
    """Its client ends and its app's tasks are cancelled. It starts again when this is lifted."""
    QUIT = auto()
    """Its client is shut down in good order. It starts again when this is lifted."""
    SLOW_DISK = auto()
    """Each write to its storage takes two seconds."""


class NodeFault(Enum):
    """Something that goes wrong with a service node."""

    CRASH = auto()
    """It is down. It restarts without its subscriptions, and with a hole in its Store."""
    HANG = auto()
    """It is frozen: its connections stay open and nothing is answered."""
    PARTITION = auto()
    """It has no relay peers."""
    DISCARDS = auto()
    """It answers a send with success, and drops the message."""
    STOPS_PUSHING = auto()
    """It keeps its subscribers, and pushes nothing to them."""
    STORE_HOLE = auto()
    """Its Store keeps nothing new."""


class Node:
    """A simulated service node."""

    def __init__(self, simulation: _native.Simulation, number: int) -> None:
        self._simulation = simulation
        self._number = number

    def inject(self, fault: NodeFault, seconds: float | None = None) -> None:
        """Lets something go wrong, for so many seconds or else until it is lifted."""
        with typed_errors():
            self._simulation.inject(
                self._native_fault(fault), optional_duration("seconds", seconds)
            )

    def lift(self, fault: NodeFault) -> None:
        """Ends a fault. Does nothing if it is not on."""
        with typed_errors():
            self._simulation.lift(self._native_fault(fault))

    def _native_fault(self, fault: NodeFault) -> _native.Fault:
        native: _native.Fault = _native.Fault.NODE(self._number, _native.NodeFault[fault.name])
        return native


class Device:
    """A simulated device with one client, and perhaps an app. `World.add_device` makes it."""

    client: Client
    """The client of its latest run."""

    def __init__(
        self,
        simulation: _native.Simulation,
        number: int,
        app: App | None,
        *,
        handle_events: Callable[[], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._simulation = simulation
        self._number = number
        self._app = app
        self._handle_events = handle_events
        self._fail = fail
        # The task of the app's function, until the device is killed.
        self._main_task: asyncio.Task[object] | None = None
        # All the app's tasks. Unlike a set, a dict gives them in the same order in every run.
        self._tasks: dict[asyncio.Task[Any], None] = {}

    @property
    def is_running(self) -> bool:
        """Whether it is awake, and has been neither killed nor made to quit."""
        with typed_errors():
            return self._simulation.is_running(self._number)

    def inject(self, fault: DeviceFault, seconds: float | None = None) -> None:
        """Lets something go wrong, for so many seconds or else until it is lifted."""
        with typed_errors():
            self._simulation.inject(
                self._native_fault(fault), optional_duration("seconds", seconds)
            )
        self._handle_events()

    def lift(self, fault: DeviceFault) -> None:
        """Ends a fault. Does nothing if it is not on."""
        with typed_errors():
            self._simulation.lift(self._native_fault(fault))
        self._handle_events()

    def _native_fault(self, fault: DeviceFault) -> _native.Fault:
        native: _native.Fault = _native.Fault.DEVICE(self._number, _native.DeviceFault[fault.name])
        return native

    def _start(self, client: Client) -> None:
        # An app may outlast its client's shutdown, but not the next start.
        self._cancel_tasks()
        self.client = client
        if self._app is not None:
            context = contextvars.copy_context()
            context.run(_OWNER.set, self)
            self._main_task = asyncio.create_task(self._app(client), context=context)
            self._main_task.add_done_callback(self._check_exit)

    def _check_exit(self, task: asyncio.Task[object]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is None:
            return
        # An app whose client is shut down under it gets errors from its calls.
        is_meant_to_run = task is self._main_task and self.is_running
        if is_meant_to_run or not _is_from_client(error):
            error.add_note(f"It was raised by the app of device {self._number}.")
            self._fail(error)

    def _cancel_tasks(self) -> None:
        self._main_task = None
        for task in list(self._tasks):
            task.cancel()


def _is_from_client(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(_is_from_client(inner) for inner in error.exceptions)
    return isinstance(error, WakuError)


# The device whose app the running code belongs to. A task inherits it from the one that makes it.
_OWNER: contextvars.ContextVar[Device] = contextvars.ContextVar("the task's device")


def make_task(
    loop: asyncio.AbstractEventLoop,
    coroutine: Any,  # noqa: ANN401 - asyncio's own types for these differ between its versions.
    **options: Any,  # noqa: ANN401
) -> asyncio.Task[Any]:
    """The loop's task factory. It notes each app's tasks, so that a kill can cancel them all."""
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    context = options.get("context")
    device = _OWNER.get(None) if context is None else context.get(_OWNER)
    if device is not None:
        device._tasks[task] = None
        task.add_done_callback(device._tasks.pop)
    return task
