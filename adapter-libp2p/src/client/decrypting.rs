//! Decrypted messages, as a stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{Stream, StreamExt};
use waku_machine::proto::Cipher;
use waku_machine::proto::cipher::Opened;
use waku_machine::{Gap, Item, Received};

use super::Subscription;
use crate::cipher::CountingCipher;
use crate::error::WaitError;
use crate::shared::trace;

/// What [`Decrypting`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Decrypted {
    /// A message as it was on the wire, and its plaintext and signer.
    Message(Received, Opened),
    /// A time in which messages may have been missed.
    Gap(Gap),
}

/// A [`Subscription`](crate::Subscription) or a [`History`](crate::History), read through a cipher.
/// A message that does not decrypt is counted and skipped. While none has decrypted, that is also
/// logged as a warning.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Decrypting<S> {
    items: S,
    cipher: CountingCipher,
}

impl<S> Decrypting<S> {
    /// Reads `items` through `cipher`.
    pub fn new(items: S, cipher: impl Cipher + 'static) -> Self {
        Self { items, cipher: CountingCipher::new(cipher) }
    }

    /// How many messages did not decrypt.
    pub fn skipped(&self) -> u64 {
        self.cipher.failures()
    }

    /// The stream that it reads from.
    pub fn get_ref(&self) -> &S {
        &self.items
    }

    /// Returns `None` for an item that is skipped.
    fn decrypt(&mut self, item: Item) -> Option<Decrypted> {
        match item {
            Item::Gap(gap) => Some(Decrypted::Gap(gap)),
            Item::Message(message) => match self.cipher.open(&message.message().into()) {
                Ok(opened) => Some(Decrypted::Message(message, opened)),
                Err(error) => {
                    tracing::debug!(target: trace::TARGET, hash = %message.hash(), %error, "skipped");
                    None
                }
            },
            _ => None,
        }
    }
}

impl Decrypting<Subscription> {
    /// As [`Subscription::live`].
    pub fn live(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.items.live()
    }

    /// As [`Subscription::live_within`].
    pub fn live_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.items.live_within(timeout)
    }

    /// As [`Subscription::caught_up`].
    pub fn caught_up(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.items.caught_up()
    }

    /// As [`Subscription::caught_up_within`].
    pub fn caught_up_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.items.caught_up_within(timeout)
    }

    /// As [`Subscription::next_ready`]. It passes over all messages that do not decrypt.
    pub fn next_ready(&mut self) -> Option<Decrypted> {
        loop {
            let item = self.items.next_ready()?;
            if let Some(decrypted) = self.decrypt(item) {
                return Some(decrypted);
            }
        }
    }

    pub(super) fn get_mut(&mut self) -> &mut Subscription {
        &mut self.items
    }

    /// As [`Subscription::acknowledge`]. Call it before a clean stop, or the last message comes
    /// again at the next start.
    pub fn acknowledge(&mut self) {
        self.items.acknowledge();
    }
}

impl<S: Stream<Item = Item> + Unpin> Stream for Decrypting<S> {
    type Item = Decrypted;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Decrypted>> {
        let Some(item) = ready!(self.items.poll_next_unpin(cx)) else { return Poll::Ready(None) };
        if let Some(decrypted) = self.decrypt(item) {
            return Poll::Ready(Some(decrypted));
        }
        // Yields after each skipped item, so that a flood for other keys does not hold up the task.
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S: fmt::Debug> fmt::Debug for Decrypting<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decrypting").field(&self.items).finish()
    }
}
