//! Recording a real client.

use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;
use waku_adapter_smol::machine::record::{Output, Recording};
use waku_adapter_smol::{Client, Error, Notification, Smol, StateDirectory};
use waku_tests::real::{chat, network, next_message, nodes, soon, tcp};

async fn hear_own_message(client: &Client) {
    let mut subscription = client.subscribe([chat()]).unwrap();
    soon("the subscription", subscription.live()).await.unwrap();
    client.send(chat(), "hello").unwrap();
    assert_eq!(next_message(&mut subscription).await.payload(), "hello");
}

#[test]
fn a_run_with_storage_is_recorded_to_its_end() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("run");
        let builder = Client::builder(network()).peers(tcp(&nodes));
        let builder = builder.storage(StateDirectory::open(&directory).unwrap());
        let client = builder.record(fs::File::create(&path).unwrap()).spawn().unwrap();
        hear_own_message(&client).await;
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();

        let recording = Recording::open(fs::read(path).unwrap()).unwrap();
        let closed = Some(Output::Notification(Notification::Closed));
        assert!(recording.entries().any(|entry| entry.unwrap().output == closed));
        assert!(recording.replay().unwrap().divergence.is_none());
    });
}

#[test]
fn a_recording_that_fails_does_not_stop_the_client() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let too_small = io::Cursor::new([0; 100]);
        let client =
            Client::builder(network()).peers(tcp(&nodes)).record(too_small).spawn().unwrap();
        hear_own_message(&client).await;
        let end = soon("the shutdown", client.shutdown(Duration::ZERO)).await;
        assert!(matches!(end, Err(Error::Recording(_))), "{end:?}");
        assert!(std::error::Error::source(&end.unwrap_err()).is_some());
    });
}
