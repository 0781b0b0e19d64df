//! A client's state across restarts, and what is done about storage that cannot be used.

use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use futures::FutureExt;
use tempfile::TempDir;
use waku_adapter_smol::{
    Bytes, Changes, Client, Decrypted, Decrypting, Error, Outcome, PeerAddress, Plain, Smol,
    StateDirectory, Storage, StorageError, StreamExt,
};
use waku_tests::real::{chat, network, next_message, nodes, soon, tcp, until};

fn start(directory: impl AsRef<Path>, peers: &[PeerAddress]) -> Result<Client, Error> {
    Client::builder(network())
        .peers(peers.to_vec())
        .storage(StateDirectory::open(directory)?)
        .spawn()
}

async fn stop(client: Client) {
    soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
}

/// A directory whose outbox holds `payload`.
fn directory_with(payload: &'static str) -> TempDir {
    let directory = TempDir::new().unwrap();
    smol::block_on(async {
        let client = start(&directory, &[]).unwrap();
        soon("the save", client.send(chat(), payload).unwrap().durable()).await.unwrap();
        stop(client).await;
    });
    directory
}

/// Storage that finishes one save for each permit that the test sends, and fails once the sender is
/// dropped.
struct GatedStorage(mpsc::Receiver<()>);

impl Storage for GatedStorage {
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        Ok(Vec::new())
    }

    fn save(&mut self, _: &Changes) -> Result<(), StorageError> {
        self.0.recv().map_err(|_| StorageError::other("the disk is gone"))
    }
}

#[test]
fn a_send_is_taken_up_again_by_the_next_run() {
    let directory = directory_with("from before");
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let client = start(&directory, &tcp(&nodes)).unwrap();
        let [mut delivery] = client.resumed().try_into().unwrap();
        assert!(matches!(soon("the outcome", &mut delivery).await, Outcome::Accepted { .. }));
        let message = delivery.message().unwrap();
        assert_eq!(message.content_topic(), &chat());
        assert_eq!(message.payload(), "from before");
        stop(client).await;
        assert!(start(&directory, &[]).unwrap().resumed().is_empty());
    });
}

#[test]
fn an_item_repeats_until_the_next_is_asked_for() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let directory = TempDir::new().unwrap();
        let alice = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let bob = start(&directory, &tcp(&nodes)).unwrap();
        let mut subscription = bob.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();
        for payload in ["acknowledged", "in hand"] {
            alice.send(chat(), payload).unwrap();
            assert_eq!(next_message(&mut subscription).await.payload(), payload);
        }
        stop(bob).await;

        let bob = start(&directory, &tcp(&nodes)).unwrap();
        let mut subscription = bob.subscribe([chat()]).unwrap();
        assert_eq!(next_message(&mut subscription).await.payload(), "in hand");
    });
}

#[test]
fn stalled_storage_holds_up_durability_and_not_the_network() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let (permits, storage) = mpsc::channel();
        let builder = Client::builder(network()).peers(tcp(&nodes)).storage(GatedStorage(storage));
        let client = builder.spawn().unwrap();
        let mut subscription = client.subscribe([chat()]).unwrap();
        let mut live = Box::pin(subscription.live());
        until("the subscription", || subscription.is_live()).await;
        client.send(chat(), "hello").unwrap();
        assert_eq!(next_message(&mut subscription).await.payload(), "hello");
        assert_eq!(live.as_mut().now_or_never(), None, "its position is not saved yet");

        for _ in 0..100 {
            permits.send(()).unwrap();
        }
        soon("the save", live).await.unwrap();
    });
}

#[test]
fn failing_storage_ends_the_client_with_its_error() {
    let (permits, storage) = mpsc::channel();
    let client = Client::builder(network()).storage(GatedStorage(storage)).spawn().unwrap();
    let mut delivery = client.send(chat(), "hello").unwrap();
    drop(permits);
    smol::block_on(async {
        soon("the outcome", delivery.durable()).await.unwrap_err();
        let error = soon("the end", client.closed()).await.unwrap_err();
        assert_eq!(error.to_string(), "storage failed: the disk is gone");
    });
}

#[test]
fn a_directory_serves_one_client_at_a_time() {
    let directory = TempDir::new().unwrap();
    let first = start(&directory, &[]).unwrap();
    assert!(matches!(start(&directory, &[]), Err(Error::Storage(StorageError::Locked(_)))));
    smol::block_on(stop(first));
    start(&directory, &[]).unwrap();
}

#[test]
fn a_damaged_database_is_refused_and_left_as_it_was() {
    const PAYLOAD: &str = "a payload that is easy to find";
    let directory = directory_with(PAYLOAD);
    let path = directory.path().join("state.redb");
    let intact = fs::read(&path).unwrap();
    let mut flipped = intact.clone();
    for at in (0..intact.len()).filter(|at| intact[*at..].starts_with(PAYLOAD.as_bytes())) {
        flipped[at] ^= 1;
    }
    for damaged in [&flipped[..], &intact[..intact.len() / 2], &intact[..100], b"some text", b""] {
        fs::write(&path, damaged).unwrap();
        let error = start(&directory, &[]).unwrap_err();
        assert!(matches!(error, Error::Storage(StorageError::Damaged { .. })), "{error}");
        assert!(fs::read(&path).unwrap() == damaged, "the file was changed, though {error}");
    }
    fs::write(&path, intact).unwrap();
    assert_eq!(start(&directory, &[]).unwrap().resumed().len(), 1);
}

#[test]
fn a_database_from_a_crash_is_not_changed_by_reading_or_refusing_it() {
    let live = TempDir::new().unwrap();
    let crashed = TempDir::new().unwrap();
    let client = start(&live, &[]).unwrap();
    smol::block_on(soon("the save", client.send(chat(), "hello").unwrap().durable())).unwrap();
    let left_open = fs::read(live.path().join("state.redb")).unwrap();
    let path = crashed.path().join("state.redb");

    for len in (0..left_open.len()).step_by(left_open.len() / 16).chain([left_open.len() - 1]) {
        fs::write(&path, &left_open[..len]).unwrap();
        let loaded = StateDirectory::open(&crashed).unwrap().load().map(drop);
        assert!(fs::read(&path).unwrap() == left_open[..len], "changed at {len}: {loaded:?}");
        assert!(matches!(loaded, Ok(()) | Err(StorageError::Damaged { .. })), "{len}: {loaded:?}");
    }
    fs::write(&path, &left_open).unwrap();
    let restarted = start(&crashed, &[]).unwrap();
    assert_eq!(restarted.resumed().len(), 1);
    smol::block_on(soon("the save", restarted.send(chat(), "more").unwrap().durable())).unwrap();
}

#[test]
fn a_decrypted_item_can_be_acknowledged_before_a_clean_stop() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let directory = TempDir::new().unwrap();
        let alice = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        for request in ["first", "second"] {
            let server = start(&directory, &tcp(&nodes)).unwrap();
            let mut requests = Decrypting::new(server.subscribe([chat()]).unwrap(), Plain);
            soon("the subscription", requests.get_ref().live()).await.unwrap();
            // A repeat would come from Store, so this gives it the time to come first.
            smol::Timer::after(Duration::from_millis(500)).await;
            alice.send(chat(), request).unwrap();
            let item = soon("a request", requests.next()).await;
            assert!(
                matches!(&item, Some(Decrypted::Message(_, it)) if it.plaintext == request),
                "{item:?}"
            );
            requests.acknowledge();
            stop(server).await;
        }
    });
}
