//! The decoders for node records, DNS trees and lists of peers. A fuzzer cannot forge a signature,
//! so one decoder signs the input, to let it reach the code behind the signature check.

use k256::ecdsa::signature::hazmat::PrehashSigner;
use k256::ecdsa::{Signature, SigningKey};
use sha3::{Digest, Keccak256};
use waku_machine::proto::enr::Shards;
use waku_machine::proto::enrtree::{Entry, EntryHash, Root, TreeUrl};
use waku_machine::proto::{self, Address, Bootstrap, Bytes, NodeRecord, peer_exchange};

use crate::wire::frame;

const SECRET: [u8; 32] = [1; 32];

const DECODERS: [fn(Bytes); 6] =
    [raw, signed, text, shards, frame::<peer_exchange::Request>, frame::<peer_exchange::Response>];

/// The first byte picks the decoder.
pub fn records(data: &[u8]) {
    if let [which, rest @ ..] = data {
        DECODERS[usize::from(*which) % DECODERS.len()](Bytes::copy_from_slice(rest));
    }
}

fn raw(bytes: Bytes) {
    let Ok(record) = NodeRecord::from_bytes(&bytes) else { return };
    assert_eq!(record.to_string().parse(), Ok(record.clone()));
    for address in &record.claims().addresses {
        assert_eq!(address.to_string().parse::<Address>().as_ref(), Ok(address));
    }
}

/// The input is the values of the fields, with 0xfe between them.
fn signed(bytes: Bytes) {
    let list = |items: &[u8]| {
        let mut list = Vec::new();
        alloy_rlp::Header { list: true, payload_length: items.len() }.encode(&mut list);
        [&list, items].concat()
    };
    let key = SigningKey::from_slice(&SECRET).unwrap();
    let public = key.verifying_key().to_sec1_point(true);
    let names = ["multiaddrs", "ip", "tcp", "rs", "waku2", "ip6", "tcp6", "rsv"];
    let mut fields: Vec<_> = names.into_iter().zip(bytes.split(|byte| *byte == 0xfe)).collect();
    fields.extend([("id", &b"v4"[..]), ("secp256k1", public.as_bytes())]);
    fields.sort_unstable();
    let pairs = fields.into_iter().flat_map(|(name, value)| [name.as_bytes(), value]);
    let items: Vec<_> = [1].into_iter().chain(pairs.flat_map(alloy_rlp::encode)).collect();
    let signature: Signature = key.sign_prehash(&Keccak256::digest(list(&items))).unwrap();
    let record = list(&[alloy_rlp::encode(&signature.to_bytes()[..]), items].concat());
    assert_eq!(NodeRecord::from_bytes(&record).is_ok(), record.len() <= 300);
    raw(record.into());
}

fn text(bytes: Bytes) {
    let Ok(text) = str::from_utf8(&bytes) else { return };
    for entry in
        Bootstrap::parse_list(text).map_err(|error| error.to_string()).into_iter().flatten()
    {
        assert_eq!(entry.to_string().parse(), Ok(entry));
    }
    if let Ok(entry) = Entry::read(EntryHash::of(text), &[text]) {
        let again = entry.to_string();
        assert_eq!(Entry::read(EntryHash::of(&again), &[again]), Ok(entry));
    }
    let url = TreeUrl::new(&proto::SigningKey::from_bytes(SECRET).unwrap(), "nodes.test").unwrap();
    assert!(Root::read(&url, &[text]).is_err(), "the fuzzer has forged a signature");
}

fn shards(bytes: Bytes) {
    for shards in [Shards::from_list(&bytes), Shards::from_flags(&bytes)].into_iter().flatten() {
        assert_eq!(Shards::new(shards.cluster(), shards.indexes().iter().copied()), shards);
    }
}
