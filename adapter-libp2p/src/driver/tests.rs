//! The handles and the driver with no socket, runtime or real clock: only what the seams are given.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::{StreamExt, future};
use waku_machine::endpoint::Endpoint;
use waku_machine::proto::cipher::{CipherError, Opened, Plain, Sealed};
use waku_machine::proto::{Cipher, ContentTopic, Timestamp};
use waku_machine::{Changes, Config, FailureCause, Network, Outcome, channel};

use super::*;
use crate::builder::writers::{AsyncSave, save_async};
use crate::environment::Environment;
use crate::shared::saving::StorageWriter;
use crate::storage::StorageError;

type Client = crate::Client<()>;

/// Stands in for any of the application's callbacks, and counts whether each found the client
/// locked.
#[derive(Default)]
struct Probe {
    shared: OnceLock<Weak<Shared>>,
    calls: AtomicUsize,
    calls_under_lock: AtomicUsize,
}

impl Probe {
    /// The tests have one thread, so a lock that is held is held by the caller.
    fn call(&self) {
        self.calls.fetch_add(1, SeqCst);
        let shared = self.shared.get().and_then(Weak::upgrade);
        if shared.is_some_and(|shared| shared.is_locked()) {
            self.calls_under_lock.fetch_add(1, SeqCst);
        }
    }

    #[track_caller]
    fn assert_called_outside_the_lock(&self) {
        assert!(self.calls.load(SeqCst) > 0, "it was never called");
        assert_eq!(self.calls_under_lock.load(SeqCst), 0);
    }
}

/// Calls its probe whenever it is used as a waker or a cipher, and when it is dropped.
struct Callback(Arc<Probe>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        self.0.call();
    }
}

impl Cipher for Callback {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.0.call();
        Plain.seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        self.0.call();
        Plain.open(sealed)
    }

    fn overhead(&self) -> usize {
        self.0.call();
        0
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        self.0.call();
    }
}

/// A clock that moves only when a test moves it. The test polls the driver afterwards.
#[derive(Default)]
struct VirtualTime {
    now: Mutex<Instant>,
    probe: Arc<Probe>,
}

impl Environment for VirtualTime {
    fn monotonic(&self) -> Instant {
        self.probe.call();
        *self.now.lock().unwrap()
    }

    fn wall(&self) -> Timestamp {
        Timestamp::from_nanos(1_800_000_000_000_000_000) + self.monotonic().since(Instant::ZERO)
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture<'static, ()> {
        future::pending().boxed()
    }

    fn random_seed(&self) -> io::Result<u64> {
        self.probe.call();
        Ok(1)
    }

    #[cfg(feature = "encryption")]
    fn fill_random(&self, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn spawn(&self, _: BoxFuture<'static, ()>) {
        unreachable!("these tests poll every future themselves");
    }
}

struct NoNetwork;

impl Transport for NoNetwork {
    fn poll(&mut self, _: &mut Context<'_>, _: &mut Vec<Event>) -> Poll<()> {
        Poll::Pending
    }

    fn command(&mut self, command: Command) {
        panic!("a client without peers asked for {command:?}");
    }
}

struct Harness {
    client: Client,
    driver: Driver,
    time: Arc<VirtualTime>,
}

impl Harness {
    fn start(storage: Option<(Vec<(Bytes, Bytes)>, AsyncSave)>) -> Self {
        let time = Arc::new(VirtualTime::default());
        let (records, save) = storage.unzip();
        let endpoint = Endpoint::new(Config::new(Network::shard(1, 0)), 1, time.now(), records);
        let shared = Shared::new(time.clone(), endpoint.unwrap(), time.now());
        time.probe.shared.set(Arc::downgrade(&shared)).unwrap();
        let storage = save.map(|save| save_async(StorageWriter::new(shared.clone()), save).boxed());
        let background = BackgroundRequests::new(Box::new(|_| future::pending().boxed()), None);
        let driver = Driver::new(
            DriverLoop::new(shared.clone(), Some(background), Vec::from_iter(storage)),
            NoNetwork,
        );
        Self { client: Client::new(shared), driver, time }
    }

    fn probe(&self) -> Arc<Probe> {
        Arc::new(Probe { shared: self.time.probe.shared.clone(), ..Probe::default() })
    }

    /// Polls the driver for as long as it wakes itself, and returns its result if it has ended.
    fn run(&mut self) -> Option<Result<(), Error>> {
        loop {
            let woken = self.probe();
            let waker = Waker::from(Arc::new(Callback(woken.clone())));
            match self.driver.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return Some(result),
                Poll::Pending if woken.calls.load(SeqCst) == 0 => return None,
                Poll::Pending => woken.assert_called_outside_the_lock(),
            }
        }
    }

    fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            let later = self.time.monotonic() + Duration::from_secs(1);
            *self.time.now.lock().unwrap() = later;
            self.run();
        }
    }
}

fn topic() -> ContentTopic {
    "t".parse().unwrap()
}

fn lobby() -> channel::Config {
    channel::Config::new(topic(), "lobby".parse().unwrap())
}

/// Polls `future` with a waker of which the client then holds the only reference.
#[track_caller]
fn wait_with(probe: &Arc<Probe>, mut future: impl Future + Unpin) {
    let waker = Waker::from(Arc::new(Callback(probe.clone())));
    assert!(future.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn send_expires_in_virtual_time_and_the_clock_is_read_outside_the_lock() {
    let mut harness = Harness::start(None);
    let mut delivery = harness.client.send(topic(), "hello").unwrap();
    harness.run_for(299);
    assert_eq!((&mut delivery).now_or_never(), None);

    harness.run_for(1);
    let Some(Outcome::Failed(failure)) = delivery.now_or_never() else { panic!("no failure") };
    assert_eq!(failure.cause(), FailureCause::Expired);
    harness.time.probe.assert_called_outside_the_lock();
}

#[test]
fn wakers_are_woken_replaced_and_dropped_outside_the_lock() {
    let mut harness = Harness::start(None);
    let probe = harness.probe();
    let client = harness.client.clone();
    // Otherwise a query ends at once, for want of a peer.
    client.pause();
    let waiting_handles = || {
        let mut channel = client.join(lobby(), Plain).unwrap();
        let mut in_channel = channel.sender().send("hello").unwrap();
        let mut delivery = client.send(topic(), "hello").unwrap();
        let mut subscription = client.subscribe([topic()]).unwrap();
        let mut history = client.history(waku_machine::Query::new([topic()])).unwrap();
        let mut notifications = client.notifications();
        // The second time, each waker replaces the first.
        for _ in 0..2 {
            wait_with(&probe, &mut in_channel);
            wait_with(&probe, channel.next());
            wait_with(&probe, &mut delivery);
            wait_with(&probe, subscription.next());
            wait_with(&probe, history.next());
            wait_with(&probe, notifications.next());
            wait_with(&probe, Box::pin(client.closed()));
        }
        (in_channel, channel, delivery, subscription, history, notifications)
    };
    drop(waiting_handles());
    let _woken_by_the_shutdown = waiting_handles();
    assert!(client.shutdown(Duration::ZERO).now_or_never().is_none());
    // The grace starts once the driver has run the channels' ciphers.
    harness.run();
    harness.run_for(2);

    assert!(matches!(client.closed().now_or_never(), Some(Ok(()))));
    probe.assert_called_outside_the_lock();
    assert_eq!(Arc::strong_count(&probe), 1, "the client still holds a waker");
}

#[test]
fn cipher_is_run_and_dropped_outside_the_lock() {
    let mut harness = Harness::start(None);
    let probe = harness.probe();
    let channel = harness.client.join(lobby(), Callback(probe.clone())).unwrap();
    harness.client.join(lobby(), Callback(probe.clone())).unwrap_err();
    let calls_to_join = probe.calls.load(SeqCst);

    channel.sender().send("hello").unwrap();
    harness.run();
    assert_eq!(probe.calls.load(SeqCst), calls_to_join + 1);

    drop(channel);
    harness.run();
    probe.assert_called_outside_the_lock();
    assert_eq!(Arc::strong_count(&probe), 1, "the driver still holds the cipher");
}

#[test]
fn reading_of_the_clock_that_was_overtaken_is_not_used() {
    let harness = Harness::start(None);
    let early = harness.time.now();
    let late = early + Duration::from_secs(10);
    let shared = harness.driver.driver_loop.shared.clone();
    assert_eq!(shared.with(|state| [state.advance(late), state.advance(early)]), [late, late]);
}

#[test]
fn async_storage_makes_a_send_durable_and_is_written_to_its_end() {
    let disk = Arc::new(Mutex::new(BTreeMap::new()));
    let (unblock, blocked) = oneshot::channel::<()>();
    let blocked = blocked.shared();
    let on_disk = disk.clone();
    let save = move |changes: Changes| {
        let disk = on_disk.clone();
        let write = move |_| {
            for (key, value) in changes.iter() {
                disk.lock().unwrap().insert(key.clone(), value.cloned());
            }
            Ok(())
        };
        blocked.clone().map(write).boxed()
    };
    let mut harness = Harness::start(Some((Vec::new(), Box::new(save))));
    let mut delivery = harness.client.send(topic(), "first").unwrap();
    harness.run();
    assert_eq!(delivery.durable().now_or_never(), None);

    drop(unblock);
    harness.run();
    assert_eq!(delivery.durable().now_or_never(), Some(Ok(())));

    harness.client.send(topic(), "second").unwrap();
    harness.client.send(topic(), "third").unwrap();
    assert!(harness.client.shutdown(Duration::ZERO).now_or_never().is_none());
    assert!(matches!(harness.run(), Some(Ok(()))));

    let records = disk.lock().unwrap().clone().into_iter();
    let records = records.filter_map(|(key, value)| Some((key, value?))).collect();
    let next_run = Harness::start(Some((records, Box::new(|_| future::ok(()).boxed()))));
    assert_eq!(next_run.client.resumed().len(), 3);
}

/// A browser has one thread, and its sockets and databases cannot be sent to another.
#[test]
fn transport_and_storage_need_not_be_send() {
    struct LocalTransport(Rc<RefCell<Vec<Command>>>);

    impl Transport for LocalTransport {
        fn poll(&mut self, _: &mut Context<'_>, _: &mut Vec<Event>) -> Poll<()> {
            Poll::Pending
        }

        fn command(&mut self, command: Command) {
            self.0.borrow_mut().push(command);
        }
    }

    let time = Arc::new(VirtualTime::default());
    let peer = crate::PeerId::from_bytes(&[0, 1, 1]).unwrap();
    let address = crate::PeerAddress::new("/ip4/127.0.0.1/tcp/1".parse().unwrap(), peer);
    let config = Config::new(Network::shard(1, 0)).peer(address);
    let endpoint = Endpoint::new(config, 1, time.now(), Some(Vec::new())).unwrap();
    let shared = Shared::new(time.clone(), endpoint, time.now());
    let writer = StorageWriter::new(shared.clone());
    let background = BackgroundRequests::new(Box::new(|_| future::pending().boxed()), None);
    let mut driver_loop = DriverLoop::new(shared.clone(), Some(background), Vec::new());
    let client = Client::new(shared);

    let mut delivery = client.send(topic(), "hello").unwrap();
    let mut transport = LocalTransport(Rc::default());
    let batches = Rc::new(RefCell::new(Vec::new()));
    let save = async {
        while let Some(batch) = writer.next_batch().await {
            batches.borrow_mut().push(batch);
            writer.report(Ok(()));
        }
    };
    assert_eq!(delivery.durable().now_or_never(), None);
    let drive = future::poll_fn(|cx| driver_loop.poll(cx, &mut transport));
    assert!(future::join(drive, save).now_or_never().is_none());

    assert_eq!(delivery.durable().now_or_never(), Some(Ok(())));
    assert!(!batches.borrow().is_empty());
    assert!(matches!(transport.0.borrow()[..], [Command::Dial { .. }]));
}

/// These modules must stay usable without libp2p, an operating system's clocks or threads.
#[test]
fn handles_and_driver_use_nothing_but_the_seams() {
    const MODULES: [&str; 6] = ["channel", "cipher", "client", "driver", "environment", "shared"];
    const OTHERS_ALLOWED: [&str; 2] = ["error", "storage"];
    const FORBIDDEN: [&str; 6] =
        ["libp2p", "yamux", "getrandom", "thread::", "SystemTime", "time::Instant"];

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for module in MODULES {
        files.push(source.join(module).with_extension("rs"));
        if let Ok(directory) = source.join(module).read_dir() {
            files.extend(directory.map(|entry| entry.unwrap().path()));
        }
    }
    files.retain(|file| !file.ends_with("tests.rs"));
    assert!(files.len() > MODULES.len());
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            assert!(!FORBIDDEN.iter().any(|name| line.contains(name)), "{file:?}: {line}");
            for path in line.split("crate::").skip(1) {
                let is_allowed =
                    MODULES.iter().chain(&OTHERS_ALLOWED).any(|module| path.starts_with(module));
                assert!(is_allowed, "{file:?}: {line}");
            }
        }
    }
}

#[test]
fn async_storage_that_fails_or_loses_its_driver_ends_the_client() {
    let fail = |_| future::err(StorageError::other("the database is gone")).boxed();
    let mut harness = Harness::start(Some((Vec::new(), Box::new(fail))));
    assert!(matches!(harness.run(), Some(Err(Error::Storage(_)))));

    let mut harness = Harness::start(Some((Vec::new(), Box::new(|_| future::pending().boxed()))));
    harness.run();
    drop(harness.driver);
    assert!(matches!(harness.client.closed().now_or_never(), Some(Err(Error::DriverDropped))));
}

#[test]
fn shutdown_whose_last_batch_is_never_written_is_no_success() {
    let mut harness = Harness::start(Some((Vec::new(), Box::new(|_| future::pending().boxed()))));
    harness.client.send(topic(), "hello").unwrap();
    assert!(harness.client.shutdown(Duration::ZERO).now_or_never().is_none());
    assert!(harness.run().is_none());

    drop(harness.driver);

    assert!(matches!(harness.client.closed().now_or_never(), Some(Err(Error::DriverDropped))));
}
