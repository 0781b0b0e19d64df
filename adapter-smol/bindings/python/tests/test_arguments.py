"""Bad input gets an error that names its cause."""

from collections.abc import Callable
from datetime import UTC, datetime

import pytest

import waku
from support import CHAT, NETWORK

NAIVE = datetime(2026, 1, 1)  # noqa: DTZ001


def client_with(**settings: object) -> waku.Client:
    return waku.Client(NETWORK, settings=waku.Settings(**settings))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda _: waku.Client(NETWORK, "localhost"), waku.InvalidError, "peers: .*localhost"),
        (lambda _: waku.Client(waku.Network.preset("x")), waku.InvalidError, 'network: .*"x"'),
        (lambda _: waku.Client(waku.Network.described("?")), waku.InvalidError, "network: "),
        (lambda _: waku.Client(waku.Network.cluster(66, 0)), waku.InvalidError, "shards"),
        (lambda _: client_with(pool_size=99), waku.InvalidError, "pool_size.*99"),
        (lambda _: client_with(proxy="tor"), waku.InvalidError, "proxy: "),
        (lambda _: client_with(name_servers=["x"]), waku.InvalidError, r"name servers\[0\]: "),
        (lambda _: waku.Storage.directory(""), waku.InvalidError, "path: it is empty"),
        (lambda _: waku.Cipher.symmetric("abcd"), waku.InvalidError, "key: .*4 hex digits"),
        (lambda _: waku.Cipher.ecies(), waku.InvalidError, "give a key"),
        (lambda it: it.send("lobby", b""), waku.InvalidError, "lobby"),
        (lambda it: it.send(CHAT, "text"), TypeError, "payload must be bytes, not str"),
        (lambda it: it.send(CHAT, bytes(200_000)), waku.TooLargeError, "bytes"),
        (lambda it: it.send(CHAT, b"", meta=bytes(65)), waku.InvalidError, "meta: .*65"),
        (lambda it: it.send(CHAT, b"", ttl=5), TypeError, "ttl"),
        (lambda it: it.send(CHAT, b"", time_to_live=-1), waku.InvalidError, "time_to_live: .*-1"),
        (lambda it: it.send(CHAT, b"", time_to_live=1e99), waku.InvalidError, "time_to_live"),
        (lambda it: it.subscribe([CHAT, ""]), waku.InvalidError, r"topics\[1\]: "),
        (lambda it: it.subscribe(CHAT, since=NAIVE), waku.InvalidError, "since: .*no time zone"),
        (lambda it: it.history(CHAT, after="x"), waku.InvalidError, "after: .*bookmark"),
        (
            lambda it: it.history(CHAT, until=datetime.max.replace(tzinfo=UTC)),
            waku.InvalidError,
            "until: .*between 1970 and 2262",
        ),
        (lambda it: it.join(CHAT, "room").send(b""), waku.InvalidError, "empty"),
        (lambda it: it.add_peer("/ip4/127.0.0.1/tcp/1"), waku.InvalidError, "address: .*/p2p/"),
    ],
)
def test_bad_input_is_named(
    call: Callable[[waku.Client], object], error: type[Exception], text: str
) -> None:
    with pytest.raises(error, match=text):
        call(waku.Client(NETWORK))


def test_static_shard_carries_any_topic() -> None:
    assert waku.Client(waku.Network.shard(66, 3)).route("lobby") == "/waku/2/rs/66/3"
