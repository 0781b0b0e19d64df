//! Our reading of multiaddrs, against that of the `multiaddr` crate.

use multiaddr::{Multiaddr, Protocol};
use waku_proto::{Address, PeerAddress, PeerId, Transport};

const ID: &str = "16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb";

/// `/tls/ws` and `/wss` mean the same, and the crate keeps whichever was written.
fn canonical(text: &str) -> Multiaddr {
    text.replace("/tls/ws", "/wss").replace("/tls/x-parity-ws", "/x-parity-wss").parse().unwrap()
}

#[test]
fn every_tcp_and_websocket_spelling_of_the_crate_is_read_with_the_same_meaning() {
    let hosts = [
        "/ip4/127.0.0.1",
        "/ip6/::1",
        "/ip6/0:0:0:0:0:FFFF:1.2.3.4",
        "/dns/a",
        "/dns4/a.example.",
        "/dns6/a_b",
    ];
    let layers = [
        "",
        "/ws",
        "/wss",
        "/tls/ws",
        "/tls/sni/b.example/ws",
        "/x-parity-ws/%2F",
        "/x-parity-wss/%2Fa%2Fb.c",
        "/tls/x-parity-ws/%2Fa",
        "/tls/sni/b/x-parity-ws/%2Fa",
    ];
    let ids = [
        ID,
        "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA",
        "QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N",
    ];
    for host in hosts {
        for port in ["0", "065535", "+80"] {
            for layer in layers {
                let place = format!("{host}/tcp/{port}{layer}");
                let ours: Address = place.parse().unwrap();
                assert_eq!(canonical(&ours.to_string()), canonical(&place));
                assert_eq!(ours.to_string().parse(), Ok(ours));
                for id in ids {
                    for tag in ["p2p", "ipfs"] {
                        let text = format!("{place}/{tag}/{id}");
                        let ours: PeerAddress = text.parse().unwrap();
                        assert_eq!(canonical(&ours.to_string()), canonical(&text));
                    }
                }
            }
        }
    }
}

#[test]
fn spellings_of_js_libp2p_and_of_people_read_as_the_clean_one() {
    let clean: PeerAddress = format!("/dns4/a.example/tcp/1/wss/p2p/{ID}").parse().unwrap();
    for text in [
        format!("/dns4/a.example/tcp/1/wss/p2p/{ID}/"),
        format!("//dns4/a.example//tcp/1/wss/ipfs/{ID}\r\n"),
        format!("/DNS4/A.Example/TCP/1/TLS/WS/P2P/{ID}"),
        format!("/dns4/a.example/tcp/1/p2p/{ID}/wss"),
        format!("/dns4/a.example/tcp/1/wss/http-path/%2F/p2p/{ID}"),
    ] {
        assert_eq!(text.parse().as_ref(), Ok(&clean), "{text}");
    }
    let with_path: Address = "/dns4/a/tcp/1/wss/http-path/waku%2Fv2".parse().unwrap();
    let theirs: Multiaddr = with_path.without_tls().to_string().parse().unwrap();
    assert_eq!(theirs.iter().last(), Some(Protocol::Ws("/waku/v2".into())));
    assert_eq!(with_path.transport(), Transport::SecureWebSocket);
}

#[test]
fn a_peer_id_can_be_written_as_a_cid() {
    let id: PeerId = ID.parse().unwrap();
    let cid = data_encoding::BASE32_NOPAD.encode(&[&[0x01, 0x72], id.as_bytes()].concat());
    assert_eq!(format!("b{}", cid.to_lowercase()).parse(), Ok(id));
}

#[test]
fn what_is_not_tcp_or_websocket_is_refused() {
    for rest in [
        "/tls",
        "/ws/ws",
        "/sni/a/ws",
        "/http-path/a",
        "/x-parity-ws/a%0D%0Ab",
        "/ws/p2p-circuit",
        "/p2p",
    ] {
        let text = format!("/ip4/127.0.0.1/tcp/1{rest}");
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
    let relayed = format!("/ip4/127.0.0.1/tcp/1/p2p/{ID}/p2p-circuit/p2p/{ID}");
    assert!(relayed.parse::<PeerAddress>().is_err());
}
