//! Each preset's settings, against a fleet on loopback that is set up like its operator's.
//!
//! No test gives a preset to a client. Its cluster, shards and limit are used with other peers.

use waku_adapter_smol::proto::Protocol;
use waku_adapter_smol::{
    Bootstrap, Client, Config, Item, Network, NetworkDescription, Node, Origin, Preset, Query,
    StreamExt,
};
use waku_tests::dns::NameServer;
use waku_tests::real::{chat, next_message, soon, until};

/// What the operator publishes about a fleet. It is written out here so that it checks the preset,
/// and is not taken from it.
struct Fleet {
    network: Network,
    /// Its entry nodes run no Store, and its Stores are listed apart.
    has_separate_stores: bool,
    /// How many DNS trees the operator lists.
    trees: usize,
    /// How many fixed addresses the operator lists.
    addresses: usize,
}

fn fleet_of(preset: Preset) -> Fleet {
    let usual =
        |network, trees, addresses| Fleet { network, has_separate_stores: false, trees, addresses };
    let status = |addresses| Fleet {
        network: Network::shard(16, 32).with_max_message_size(1 << 20),
        has_separate_stores: true,
        trees: 2,
        addresses,
    };
    match preset {
        Preset::Twn => usual(Network::cluster(1, 8), 2, 3),
        Preset::LogosTest => usual(Network::cluster(2, 8), 0, 6),
        Preset::LogosDev => usual(Network::cluster(3, 8), 0, 6),
        Preset::StatusProd => status(9),
        Preset::StatusStaging => status(3),
        Preset::Railgun => usual(Network::shard(5, 1), 1, 0),
        other => panic!("{other} has no look-alike"),
    }
}

/// The domain of a tree, or the host of an address.
fn name_of(entry: &Bootstrap) -> String {
    match entry {
        Bootstrap::Tree(url) => url.domain().to_owned(),
        other => other.to_string().split('/').nth(2).unwrap().to_owned(),
    }
}

/// Sends, receives and reads history, starting from `entries` alone.
async fn assert_works(preset: Preset, entries: &[String], name_server: &NameServer, size: usize) {
    let peers: String = entries.iter().map(|entry| format!("peer = {entry}\n")).collect();
    let description: NetworkDescription =
        format!("cluster = 0\nshards = 1\n{peers}").parse().unwrap();
    let client = Client::builder(preset.network())
        .name_servers([name_server.address])
        .configure(|config| config.description(&description).peer_exchange(false))
        .spawn()
        .unwrap();
    let mut subscription = client.subscribe([chat()]).unwrap();
    soon("the subscription", subscription.live()).await.unwrap();
    let hash = soon("the send", client.send(chat(), vec![7; size]).unwrap().sent()).await.unwrap();
    while next_message(&mut subscription).await.hash() != hash {}

    let is_stored = async || {
        let mut history = client.history(Query::by_hash(chat(), [hash])).unwrap();
        match history.next().await {
            Some(Item::Message(_)) => true,
            None => false,
            Some(other) => panic!("{preset}: {other:?}"),
        }
    };
    soon("the Store", async { while !is_stored().await {} }).await;
    assert!(client.peers().iter().all(|peer| peer.origin != Origin::User));
}

#[test]
fn each_preset_works_on_a_fleet_of_its_shape_by_its_trees_and_by_its_addresses() {
    for &preset in Preset::ALL {
        let fleet = fleet_of(preset);
        let (trees, addresses): (Vec<_>, Vec<_>) =
            preset.bootstrap().partition(|it| matches!(it, Bootstrap::Tree(_)));
        assert_eq!(trees.len(), fleet.trees, "{preset}");
        assert_eq!(addresses.len(), fleet.addresses, "{preset}");
        let config = Config::new(preset.network()).preset(preset);
        assert_eq!(config.has_fixed_addresses(), fleet.addresses > 0, "{preset}");

        let node = |has_store, peers: &[_]| {
            Node::builder(fleet.network.clone())
                .listen("/ip4/127.0.0.1/tcp/0".parse().unwrap())
                .peers(peers.to_vec())
                .configure(|config| config.serve(Protocol::Store, has_store))
                .spawn()
                .unwrap()
        };
        let store = node(true, &[]);
        let entry = node(!fleet.has_separate_stores, store.addresses());
        let shard = fleet.network.route(&chat()).unwrap();
        smol::block_on(until("the mesh", || {
            store.mesh_size(&shard) == 1 && entry.mesh_size(&shard) == 1
        }));

        // The node that stands in for one of the preset's entries.
        let stand_in =
            |it: &Bootstrap| if name_of(it).starts_with("store") { &store } else { &entry };
        let records: Vec<_> = trees.iter().map(|tree| stand_in(tree).record().clone()).collect();
        let name_server = NameServer::start(&records, 1232);
        let size = fleet.network.max_message_size() - 1000;
        if !trees.is_empty() {
            smol::block_on(assert_works(
                preset,
                &[name_server.url.to_string()],
                &name_server,
                size,
            ));
        }
        if !addresses.is_empty() {
            let addresses: Vec<_> =
                addresses.iter().map(|it| stand_in(it).addresses()[0].to_string()).collect();
            smol::block_on(assert_works(preset, &addresses, &name_server, size));
        }
    }
}

#[test]
fn a_description_gives_a_client_its_network_and_refuses_relay_where_proofs_are_needed() {
    let description: NetworkDescription =
        "cluster = 66\nshard = 3\nmax-message-size = 1 KiB\nneeds-proofs = yes".parse().unwrap();
    let client = Client::builder_for(&description).spawn().unwrap();
    assert_eq!(client.network(), Network::shard(66, 3).with_max_message_size(1024));
    let error = Client::builder_for(&description).relay().spawn().unwrap_err();
    assert!(error.to_string().contains("RLN proofs"), "{error}");
}
