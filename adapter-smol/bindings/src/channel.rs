//! Channels: delivery in causal order that detects and repairs loss from end to end.

mod item;
mod options;

use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use smol::future::poll_once;
use waku_adapter_smol::channel as inner;

use self::item::{ChannelItem, LogEntry};
pub(crate) use self::options::ChannelOptions;
use crate::cipher::{Cipher, Randomness};
use crate::delivery::Delivery;
use crate::error::Result;
use crate::reader::{Cancellation, Reader};
use crate::wakeups::Wakeups;
use crate::watched::lock;

/// The items of one channel, in causal order, and the way to send in it.
///
/// Keep reading it, even if only to drop the items: once it is full, acknowledgements stop too.
/// Asking for the next item acknowledges those before it.
#[derive(uniffi::Object)]
pub(crate) struct Channel {
    participant: String,
    reader: Reader<inner::Channel>,
    /// The channel cannot be joined again while one of these holds on to it, and a garbage collector
    /// may keep them for long. So leaving releases them.
    deliveries: Mutex<Vec<Weak<Delivery>>>,
    wakeups: Wakeups,
    randomness: Randomness,
}

impl Channel {
    pub(crate) fn new(inner: inner::Channel, wakeups: Wakeups, randomness: Randomness) -> Self {
        Self {
            participant: inner.participant().to_string(),
            reader: Reader::new(inner, wakeups.clone(), "the channel has been left"),
            deliveries: Mutex::default(),
            wakeups,
            randomness,
        }
    }

    fn sender(&self) -> Result<inner::Sender> {
        self.reader.with(|inner| inner.sender().clone())
    }

    fn track(&self, delivery: inner::Delivery) -> Arc<Delivery> {
        let delivery = Arc::new(Delivery::in_channel(delivery, self.wakeups.clone()));
        let mut deliveries = lock(&self.deliveries);
        if deliveries.len() == deliveries.capacity() {
            deliveries.retain(|delivery| delivery.strong_count() > 0);
        }
        deliveries.push(Arc::downgrade(&delivery));
        delivery
    }

    /// Awaits the adapter's `leave` or `forget`. Its first poll ends the pending sends, and they are
    /// released right then, so that cancelling the rest of the wait changes nothing.
    async fn finish_leaving<T>(&self, leaving: impl Future<Output = T>) -> T {
        let finish = async {
            let mut leaving = pin!(leaving);
            let result = poll_once(&mut leaving).await;
            let deliveries = std::mem::take(&mut *lock(&self.deliveries));
            for delivery in deliveries.iter().filter_map(Weak::upgrade) {
                delivery.release_if_ended();
            }
            match result {
                Some(result) => result,
                None => leaving.await,
            }
        };
        self.wakeups.run(finish).await
    }
}

#[uniffi::export]
impl Channel {
    /// Queues a message, or refuses it at once. It never waits.
    fn send(&self, content: Vec<u8>) -> Result<Arc<Delivery>> {
        Ok(self.track(self.sender()?.send(content)?))
    }

    /// As `send`, but waits while the channel's outbox is full.
    async fn send_when_room(&self, content: Vec<u8>) -> Result<Arc<Delivery>> {
        let sender = self.sender()?;
        Ok(self.track(self.reader.wait(sender.send_when_room(content)).await?))
    }

    /// Publishes an event of the moment, such as "is typing". It reaches only those who are
    /// listening, is never repeated, and has no outcome.
    fn send_ephemeral(&self, content: Vec<u8>) -> Result<()> {
        Ok(self.sender()?.send_ephemeral(content)?)
    }

    /// The sends of an earlier run that were taken up from storage. Only the first call returns them.
    fn resumed(&self) -> Result<Vec<Arc<Delivery>>> {
        Ok(self.sender()?.resumed().into_iter().map(|delivery| self.track(delivery)).collect())
    }

    /// Waits until `nextReady` may have an item, and takes none. Returns false at the end.
    #[uniffi::method(default(cancellation = None))]
    async fn ready(&self, cancellation: Option<Arc<Cancellation>>) -> bool {
        self.reader.ready(cancellation).await
    }

    /// Takes the next item, if one has arrived.
    fn next_ready(&self) -> Option<ChannelItem> {
        self.reader.take(item::convert)
    }

    /// Acknowledges every item that has been taken, without asking for another.
    fn acknowledge(&self) {
        self.reader.acknowledge(inner::Channel::acknowledge);
    }

    /// Our id in the channel.
    fn participant(&self) -> String {
        self.participant.clone()
    }

    /// What has been sent or delivered, in the order that is the same for every participant.
    fn log(&self) -> Result<Vec<LogEntry>> {
        let entries = self.reader.with(|inner| inner.log_entries())?;
        Ok(entries.into_iter().map(LogEntry::from).collect())
    }

    /// Waits until its topic is live.
    #[uniffi::method(default(timeout = None))]
    async fn live(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        self.reader.wait(self.reader.with(|inner| inner.live_within(timeout))?).await
    }

    /// Waits until all that was said before this join has been delivered or reported. The past is
    /// read only while the channel has room, so keep reading if it may be long.
    #[uniffi::method(default(timeout = None))]
    async fn caught_up(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        self.reader.wait(self.reader.with(|inner| inner.caught_up_within(timeout))?).await
    }

    /// Seals the messages that are sent from now on with `cipher`. The earlier ciphers go on opening
    /// what they sealed. Storage keeps no key, so give them to the next join too.
    fn change_cipher(&self, cipher: Arc<Cipher>) -> Result<()> {
        Ok(self.sender()?.change_cipher(cipher.instantiate(&self.randomness))?)
    }

    /// Leaves at once, which ends its items and its pending sends, and waits until its state is
    /// durable. It can then be joined again.
    async fn leave(&self) {
        if let Some(inner) = self.reader.close() {
            self.finish_leaving(inner.leave()).await;
        }
    }

    /// As `leave`, and deletes all that storage holds of the channel.
    async fn forget(&self) -> Result<()> {
        let inner = self.reader.close().ok_or_else(|| self.reader.closed())?;
        Ok(self.finish_leaving(inner.forget()).await?)
    }
}
