//! Decrypted messages, as a stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use waku_machine::proto::Cipher;
use waku_machine::proto::cipher::Opened;
use waku_machine::{Gap, Item, Received};

use super::Subscription;
use crate::cipher::CountingCipher;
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
}

impl Decrypting<Subscription> {
    /// As [`Subscription::acknowledge`]. Call it before a clean stop, or the last message comes
    /// again at the next start.
    pub fn acknowledge(&mut self) {
        self.items.acknowledge();
    }
}

impl<S: Stream<Item = Item> + Unpin> Stream for Decrypting<S> {
    type Item = Decrypted;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Decrypted>> {
        match ready!(self.items.poll_next_unpin(cx)) {
            None => return Poll::Ready(None),
            Some(Item::Gap(gap)) => return Poll::Ready(Some(Decrypted::Gap(gap))),
            Some(Item::Message(message)) => match self.cipher.open(&message.message().into()) {
                Ok(opened) => return Poll::Ready(Some(Decrypted::Message(message, opened))),
                Err(error) => {
                    tracing::debug!(target: trace::TARGET, hash = %message.hash(), %error, "skipped");
                }
            },
            Some(_) => {}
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
