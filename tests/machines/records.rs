//! The published node records and DNS trees.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waku_machine::proto::NodeRecord;
use waku_machine::proto::enr::{Capabilities, Shards};
use waku_machine::proto::enrtree::{Entry, Root, TreeUrl};

use crate::vectors::{bytes, published, text};

fn listed(shards: Option<&Shards>) -> Value {
    json!([shards.map(Shards::cluster), shards.map(Shards::indexes)])
}

fn texts(list: &Value) -> BTreeSet<String> {
    list.as_array().into_iter().flatten().map(|item| text(item).into()).collect()
}

#[test]
fn records_verify_and_say_what_is_listed() {
    for vector in published(&["enr"]) {
        let record: NodeRecord = text(&vector["enr"]).parse().unwrap();
        let claims = record.claims();
        assert_eq!(record.to_string(), vector["enr"]);
        assert_eq!(record.as_bytes().len(), vector["size"]);
        assert_eq!(record.peer().to_string(), vector["peer_id"]);
        assert_eq!(claims.sequence, vector["seq"]);
        let bits = vector["waku2"].as_u64().unwrap_or(0);
        assert_eq!(claims.capabilities, Capabilities::from_bits(bits.try_into().unwrap()));
        assert_eq!(listed(claims.shards.as_ref()), json!([vector["cluster_id"], vector["shards"]]));

        let mut addresses = texts(&vector["multiaddrs"]);
        addresses.retain(|address| address.contains("/tcp/"));
        let plain =
            vector["tcp"].as_u64().map(|port| format!("/ip4/{}/tcp/{port}", text(&vector["ip"])));
        addresses.extend(plain);
        assert_eq!(
            claims.addresses.iter().map(ToString::to_string).collect::<BTreeSet<_>>(),
            addresses
        );
    }
}

#[test]
fn both_forms_of_shards_are_read() {
    for (name, read) in [("rs", Shards::from_list as fn(&[u8]) -> _), ("rsv", Shards::from_flags)] {
        for vector in published(&[name]) {
            let shards = read(&bytes(&vector["value"]));
            assert_eq!(listed(shards.as_ref()), json!([vector["cluster_id"], vector["shards"]]));
        }
    }
}

#[test]
fn example_tree_holds_its_records_and_its_link() {
    for vector in published(&["enrtree"]) {
        let url: TreeUrl = text(&vector["url"]).parse().unwrap();
        let txt = |name: &str| [text(&vector["txt"][name])];
        let root = Root::read(&url, &txt(url.domain())).unwrap();
        for (top, leaves) in [(root.records, "enrs"), (root.links, "links")] {
            let mut unread = vec![top];
            let mut found = BTreeSet::new();
            while let Some(hash) = unread.pop() {
                match Entry::read(hash, &txt(&url.name_of(hash))).unwrap() {
                    Entry::Branch(children) => unread.extend(children),
                    leaf => {
                        let is_new = found.insert(leaf.to_string());
                        assert!(is_new, "{leaf} is in the tree twice");
                    }
                }
            }
            assert_eq!(found, texts(&vector[leaves]));
        }
    }
}

#[test]
fn only_a_well_formed_and_well_signed_root_is_taken() {
    for vector in published(&["enrtree_root"]) {
        let url = format!("enrtree://{}@nodes.test", text(&vector["public_key"])).parse().unwrap();
        assert_eq!(Root::read(&url, &[text(&vector["root"])]).is_ok(), vector["valid"], "{vector}");
    }
}
