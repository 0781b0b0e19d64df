//! Live messages.

use std::sync::Arc;
use std::time::Duration;

use waku_adapter_smol as waku;

use crate::convert::parse_each;
use crate::error::Result;
use crate::item::{Decoder, Item};
use crate::reader::{Cancellation, Reader};
use crate::wakeups::Wakeups;

/// The messages and gaps of some topics. They end when the client has shut down.
///
/// Asking for the next item acknowledges those before it. With storage, whatever was not
/// acknowledged comes again after a restart. Freeing it unsubscribes.
#[derive(uniffi::Object)]
pub(crate) struct Subscription {
    id: u64,
    reader: Reader<waku::Subscription>,
    decoder: Decoder,
}

impl Subscription {
    pub(crate) fn new(inner: waku::Subscription, decoder: Decoder, wakeups: Wakeups) -> Self {
        let id = inner.id().number();
        Self { id, reader: Reader::new(inner, wakeups, "the subscription has ended"), decoder }
    }
}

#[uniffi::export]
impl Subscription {
    /// Waits until `nextReady` may have an item, and takes none. Returns false at the end.
    #[uniffi::method(default(cancellation = None))]
    async fn ready(&self, cancellation: Option<Arc<Cancellation>>) -> bool {
        self.reader.ready(cancellation).await
    }

    /// Takes the next item, if one has arrived.
    fn next_ready(&self) -> Option<Item> {
        self.reader.take(|item| self.decoder.decode(item))
    }

    /// Acknowledges every item that has been taken, without asking for another.
    fn acknowledge(&self) {
        self.reader.acknowledge(waku::Subscription::acknowledge);
    }

    /// The number by which notifications name it.
    fn id(&self) -> u64 {
        self.id
    }

    /// Whether every topic is held by some Filter peer.
    fn is_live(&self) -> bool {
        self.reader.with(|inner| inner.is_live()).unwrap_or(false)
    }

    /// Waits until it is live and, with storage, until a crash can no longer lose its position.
    #[uniffi::method(default(timeout = None))]
    async fn live(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        self.reader.wait(self.reader.with(|inner| inner.live_within(timeout))?).await
    }

    /// Waits until all that came before it has been fetched or reported as a gap. Fetching stops
    /// while the subscription is full, so keep reading if the past may be long.
    #[uniffi::method(default(timeout = None))]
    async fn caught_up(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        self.reader.wait(self.reader.with(|inner| inner.caught_up_within(timeout))?).await
    }

    /// Adds topics, from now on or from their saved positions.
    fn add_topics(&self, topics: Vec<String>) -> Result<()> {
        let topics = parse_each("topics", &topics)?;
        Ok(self.reader.with(|inner| inner.add_topics(topics))??)
    }

    /// Removes topics, and forgets their saved positions.
    fn remove_topics(&self, topics: Vec<String>) -> Result<()> {
        let topics = parse_each("topics", &topics)?;
        self.reader.with(|inner| inner.remove_topics(topics))
    }

    /// How many messages did not decrypt.
    fn skipped(&self) -> u64 {
        self.decoder.skipped()
    }

    /// Unsubscribes, which ends the items and every wait.
    fn unsubscribe(&self) {
        self.reader.close();
    }
}
