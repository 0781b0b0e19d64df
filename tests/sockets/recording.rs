//! Recording a real client.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;
use waku_adapter_smol::machine::record::{Call, Output, Recording};
use waku_adapter_smol::{Client, Error, Notification, RecordingDirectory, Smol, StateDirectory};
use waku_tests::real::{chat, connected, network, next_message, nodes, soon, tcp};

const LIMIT: u64 = 128 << 10;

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

/// The names and contents of the recordings in `directory`, oldest first.
fn files(directory: impl AsRef<Path>) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with("waku-0") {
            files.push((name, fs::read(entry.path()).unwrap()));
        }
    }
    files.sort();
    files
}

fn replayed(file: &[u8]) -> Recording {
    let recording = Recording::open(file.to_vec()).unwrap();
    assert_eq!(recording.replay().unwrap().divergence, None);
    assert!(!recording.is_truncated());
    recording
}

fn sent_payloads(recording: &Recording) -> Vec<Vec<u8>> {
    let payload = |call| match call {
        Call::Send(outgoing) => Some(outgoing.get_message().payload().to_vec()),
        _ => None,
    };
    recording.entries().filter_map(|entry| payload(entry.unwrap().call)).collect()
}

/// Bytes that do not compress.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn rotating_recording_keeps_the_end_of_a_run_within_its_limit() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let directory = TempDir::new().unwrap();
        let earlier_run = directory.path().join("waku-00000041.rec");
        let foreign = directory.path().join("waku-41.rec");
        for path in [&earlier_run, &foreign] {
            fs::write(path, vec![0; LIMIT as usize / 2]).unwrap();
        }
        let builder = Client::builder(network()).peers(tcp(&nodes));
        let recordings = RecordingDirectory::open(&directory, LIMIT).unwrap();
        let client = builder.record_rotating(recordings).spawn().unwrap();
        connected(&client).await;
        assert!(earlier_run.exists());

        let payloads: Vec<_> = (0..100).map(|number| noise(number, 3000)).collect();
        let mut subscription = client.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();
        for payload in &payloads {
            client.send(chat(), payload.clone()).unwrap();
            next_message(&mut subscription).await;
        }
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();

        let files = files(&directory);
        let total: u64 = files.iter().map(|(_, file)| file.len() as u64).sum();
        assert!(files.len() > 1 && (LIMIT / 4..=LIMIT).contains(&total), "{total} bytes");
        assert!(files[0].0.as_str() > "waku-00000042.rec" && foreign.exists());
        let kept: Vec<_> = files.iter().flat_map(|(_, it)| sent_payloads(&replayed(it))).collect();
        assert!(!kept.is_empty() && payloads.ends_with(&kept));
    });
}

#[test]
fn recording_starts_and_stops_on_a_running_client() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let [directory, other] = [(); 2].map(|()| TempDir::new().unwrap());
        let client = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        hear_own_message(&client).await;

        for text in ["first", "second"] {
            client.start_recording(RecordingDirectory::open(&directory, 8 << 20).unwrap()).unwrap();
            let twice = client.start_recording(RecordingDirectory::open(&other, LIMIT).unwrap());
            assert!(matches!(twice, Err(Error::Conflict(_))), "{twice:?}");
            let locked = RecordingDirectory::open(&directory, LIMIT).unwrap_err();
            assert_eq!(locked.kind(), io::ErrorKind::ResourceBusy);
            soon("the outcome", client.send(chat(), text).unwrap()).await.into_result().unwrap();
            soon("the stop", client.stop_recording()).await;
            client.send(chat(), "off the record").unwrap();
        }
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();

        let sent: Vec<_> =
            files(&directory).iter().map(|(_, file)| sent_payloads(&replayed(file))).collect();
        assert_eq!(sent, [[b"first".to_vec()], [b"second".to_vec()]]);
    });
}

#[test]
fn client_that_outgrows_the_limit_ends_the_recording_and_names_the_cause() {
    smol::block_on(async {
        let directory = TempDir::new().unwrap();
        let open = || RecordingDirectory::open(&directory, LIMIT).unwrap();
        // Without a peer, the message stays in the outbox.
        let client = Client::builder(network()).record_rotating(open()).spawn().unwrap();
        client.send(chat(), noise(1, 140_000)).unwrap();
        soon("the stop", client.stop_recording()).await;

        let again = client.start_recording(open()).unwrap_err();
        let end = soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap_err();
        for error in [again, end] {
            assert!(error.to_string().contains("raise the limit"), "{error}");
        }
        let [(_, file)] = &files(&directory)[..] else { panic!("there is not just one file") };
        assert!(sent_payloads(&replayed(file)).is_empty());
    });
}
