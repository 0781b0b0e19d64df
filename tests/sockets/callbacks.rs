//! The application's own code can call the client from wherever the client calls it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use waku_adapter_smol::channel::{Config, Outcome};
use waku_adapter_smol::machine::record::{Call, Recording};
use waku_adapter_smol::proto::cipher::{CipherError, Opened, Sealed};
use waku_adapter_smol::{Bytes, Changes, Cipher, Client, Plain, Smol, StorageError};
use waku_tests::real::{chat, network, nodes, soon, tcp, until};

/// A cipher and a waker that subscribe and unsubscribe each time that they are used.
#[derive(Clone)]
struct Reentrant {
    client: Client,
    calls: Arc<AtomicUsize>,
}

impl Reentrant {
    fn new(client: &Client) -> Self {
        Self { client: client.clone(), calls: Arc::default() }
    }

    fn call_back(&self) {
        drop(self.client.subscribe(["/other/1/topic/proto".parse().unwrap()]));
        self.calls.fetch_add(1, SeqCst);
    }
}

impl Cipher for Reentrant {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.call_back();
        Plain.seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        self.call_back();
        Plain.open(sealed)
    }

    fn overhead(&self) -> usize {
        0
    }
}

impl Wake for Reentrant {
    fn wake(self: Arc<Self>) {
        self.call_back();
    }
}

#[test]
fn a_cipher_a_waker_and_a_wall_clock_can_call_the_client() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let client_of_the_clock = Arc::new(OnceLock::<Client>::new());
        let wall_clock = {
            let client = client_of_the_clock.clone();
            move || {
                let _stats = client.get().map(Client::stats);
                SystemTime::now()
            }
        };
        let builder = || Client::builder(network()).peers(tcp(&nodes));
        let alice = builder().wall_clock(wall_clock).spawn().unwrap();
        client_of_the_clock.set(alice.clone()).unwrap();
        let bob = builder().spawn().unwrap();

        let lobby = Config::new(chat(), "lobby".parse().unwrap());
        let cipher = Reentrant::new(&alice);
        let ours = alice.join(lobby.clone(), cipher.clone()).unwrap();
        let _theirs = bob.join(lobby, Plain).unwrap();
        let mut delivery = ours.sender().send("hello").unwrap();
        let waker = Reentrant::new(&alice);
        let calls_of_waker = waker.calls.clone();
        let waker = Waker::from(Arc::new(waker));
        if delivery.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
            until("the waker", || calls_of_waker.load(SeqCst) > 0).await;
        }

        assert!(matches!(soon("the outcome", delivery).await, Outcome::Confirmed { .. }));
        assert!(cipher.calls.load(SeqCst) >= 2, "it must have sealed and opened");
        soon("the shutdown", alice.shutdown(Duration::ZERO)).await.unwrap();
    });
}

#[test]
fn async_storage_carries_a_send_into_the_next_run() {
    let batches = Arc::new(Mutex::new(Changes::default()));
    let start = || {
        let saved = batches.lock().unwrap().clone();
        let records = saved.iter().filter_map(|(key, value)| Some((key.clone(), value?.clone())));
        let batches = batches.clone();
        let save = move |changes: Changes| {
            let batches = batches.clone();
            async move {
                smol::Timer::after(Duration::from_millis(1)).await;
                let owned = changes.iter().map(|(key, value)| (key.clone(), value.cloned()));
                batches.lock().unwrap().extend(owned);
                Ok::<_, StorageError>(())
            }
        };
        Client::builder(network()).async_storage(records.collect(), save).spawn().unwrap()
    };
    smol::block_on(async {
        let client = start();
        soon("the save", client.send(chat(), "hello").unwrap().durable()).await.unwrap();
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
    });
    let [delivery] = start().resumed().try_into().unwrap();
    assert_eq!(delivery.message().unwrap().payload(), "hello");
}

#[test]
fn async_recording_is_whole_when_the_client_has_ended() {
    let recording = Arc::new(Mutex::new(Vec::new()));
    let destination = recording.clone();
    let write = move |bytes: Bytes| {
        let destination = destination.clone();
        async move {
            smol::Timer::after(Duration::from_millis(1)).await;
            destination.lock().unwrap().extend(bytes);
            Ok(())
        }
    };
    smol::block_on(async {
        let client = Client::builder(network()).async_record(write).spawn().unwrap();
        let _delivery = client.send(chat(), "hello").unwrap();
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
    });

    let bytes = Bytes::from(recording.lock().unwrap().clone());
    let mut entries = Recording::open(bytes).unwrap().entries().map(Result::unwrap);
    assert!(entries.any(|entry| matches!(entry.call, Call::Shutdown(_))));
}
