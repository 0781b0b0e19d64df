//! Node records and DNS trees, against the `enr` crate and against themselves.

use std::net::{Ipv4Addr, Ipv6Addr};

use enr::Enr;
use enr::k256::ecdsa::SigningKey as TheirKey;
use quickcheck::{Gen, QuickCheck, Testable};
use waku_proto::enr::{Capabilities, Claims, RecordError, Shards};
use waku_proto::enrtree::{Entry, Root, TreeError, TreeUrl, zone};
use waku_proto::{Address, Host, NodeRecord, SigningKey, Transport};

fn check(property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(40).quickcheck(property);
}

fn secret(number: u64) -> [u8; 32] {
    let mut secret = [1; 32];
    secret[24..].copy_from_slice(&number.to_be_bytes());
    secret
}

fn key(number: u64) -> SigningKey {
    SigningKey::from_bytes(secret(number)).unwrap()
}

fn record(addresses: &[&str], shards: Option<Shards>) -> Result<NodeRecord, RecordError> {
    let mut claims = Claims::default();
    claims.addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    claims.shards = shards;
    NodeRecord::sign(&key(1), &claims).inspect(|record| assert_eq!(*record.claims(), claims))
}

#[test]
fn records_are_the_same_as_those_of_the_enr_crate() {
    check(
        (|number, sequence, (v4, v6): (u32, u128), ports: (u16, u16), bits| {
            let (v4, v6) = (Ipv4Addr::from(v4 | 1), Ipv6Addr::from(v6 | 1));
            let ports = (ports.0.max(1), ports.1.max(1));
            let mut claims = Claims::default();
            claims.sequence = sequence;
            claims.capabilities = Capabilities::from_bits(bits);
            claims.addresses = [(v4.into(), ports.0), (v6.into(), ports.1)]
                .map(|(ip, port)| Address::new(Host::Ip(ip), port, Transport::Tcp))
                .into();

            let mut builder = Enr::builder();
            builder.seq(sequence).ip4(v4).tcp4(ports.0).ip6(v6).tcp6(ports.1);
            builder.add_value("waku2", &[bits]);
            let theirs = builder.build(&TheirKey::from_slice(&secret(number)).unwrap()).unwrap();
            let read: NodeRecord = theirs.to_base64().parse().unwrap();
            assert_eq!((read.peer(), read.claims()), (key(number).peer_id(), &claims));

            let ours = NodeRecord::sign(&key(number), &claims).unwrap();
            assert!(ours.to_string().parse::<Enr<TheirKey>>().unwrap().compare_content(&theirs));
        }) as fn(_, _, _, _, _),
    );
}

#[test]
fn every_kind_of_address_and_both_kinds_of_shards_survive() {
    let addresses = ["/dns/a/tcp/1", "/dns4/b/tcp/2/ws", "/dns6/c/tcp/3/wss", "/ip6/::1/tcp/4/ws"];
    record(&addresses, Some(Shards::new(7, [0, 1023]))).unwrap();
    record(&["/ip4/10.0.0.1/tcp/5/wss"], Some(Shards::new(7, (0..1024).step_by(9)))).unwrap();
    let long = format!("/dns/{}/tcp/1", "a".repeat(200));
    assert_eq!(record(&[&long], None), Err(RecordError::TooLong));
}

#[test]
fn no_changed_or_shortened_record_is_taken() {
    let bytes = record(&["/ip4/10.0.0.1/tcp/5"], None).unwrap().as_bytes().to_vec();
    for index in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 4;
        assert!(NodeRecord::from_bytes(&changed).is_err(), "byte {index}");
        assert!(NodeRecord::from_bytes(&bytes[..index]).is_err(), "{index} bytes");
    }
    assert_eq!(NodeRecord::from_bytes(&[&bytes[..], &[0]].concat()), Err(RecordError::Malformed));
}

#[test]
fn tree_gives_back_its_records_and_only_under_its_key() {
    let url = TreeUrl::new(&key(1), "Nodes.Example.").unwrap();
    let sign = |number| NodeRecord::sign(&key(number), &Claims::default()).unwrap();
    let records: Vec<_> = (0..15).map(sign).collect();
    let zone = zone((&url, &key(1)), 9, &records, &[]);
    let texts = ["v=spf1", &zone["nodes.example"]];
    let root = Root::read(&url, &texts).unwrap();
    assert_eq!(root.sequence, 9);
    let other = TreeUrl::new(&key(2), "nodes.example").unwrap();
    assert_eq!(Root::read(&other, &texts), Err(TreeError::Signature));
    assert_eq!(Entry::read(root.records, &texts), Err(TreeError::Hash));

    let mut open = vec![root.links, root.records];
    let mut found = Vec::new();
    while let Some(hash) = open.pop() {
        match Entry::read(hash, &[&zone[&url.name_of(hash)]]).unwrap() {
            Entry::Branch(children) => open.extend(children.into_iter().rev()),
            Entry::Record(record) => found.push(record),
            Entry::Link(link) => panic!("{link}"),
        }
    }
    assert_eq!(found, records);
}
