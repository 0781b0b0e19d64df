"""The package's classes mirror the Rust library's, so a change there must be made here too."""

import dataclasses
import inspect
from enum import Enum

import pytest

import waku
from waku import _errors, _native, _results, sim

UNIONS = [
    _native.Item,
    _native.Outcome,
    _native.SendProgress,
    _native.ChannelItem,
    _native.ClientNotification,
]


@pytest.mark.parametrize(
    ("native", "ours"), [*_results.CLASSES.items(), (_native.Settings, waku.Settings)]
)
def test_classes_have_the_same_fields(native: type, ours: type) -> None:
    fields = [field.name for field in dataclasses.fields(ours)]
    assert list(inspect.signature(native).parameters) == fields
    assert getattr(waku, ours.__name__) is ours


@pytest.mark.parametrize(
    ("native", "ours"),
    [
        *_results.ENUMS.items(),
        (_native.Priority, waku.Priority),
        (_native.DeviceFault, sim.DeviceFault),
        (_native.NodeFault, sim.NodeFault),
    ],
)
def test_enums_have_the_same_members(native: type[Enum], ours: type[Enum]) -> None:
    assert list(native.__members__) == list(ours.__members__)


@pytest.mark.parametrize("union", UNIONS)
def test_every_variant_is_converted(union: type) -> None:
    assert set(union.__subclasses__()) <= {*_results.CLASSES, *_results.WRAPPERS}


def test_every_error_is_converted() -> None:
    variants = {variant.__name__ for variant in _native.WakuError.__subclasses__()}
    assert variants == set(_errors.BY_VARIANT)
