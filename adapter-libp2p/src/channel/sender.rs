//! Sending in a channel, and following one message to its outcome.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use waku_machine::Now;

use super::{ChannelHandle, MessageId, Outcome, Progress, SendError};
use crate::shared::seats::ChannelState;

/// Sends in one [`Channel`](super::Channel). Clones are handles on the same channel.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<ChannelHandle>);

impl Sender {
    /// Queues a message, or refuses it at once. It never waits.
    pub fn send(&self, content: impl Into<Bytes>) -> Result<Delivery, SendError> {
        let content = content.into();
        self.0.update(|seat, now| self.queue(seat, now, content))
    }

    /// As [`Self::send`], but waits while the channel's outbox is full. If the future is dropped, the
    /// message has not been queued.
    pub async fn send_when_room(&self, content: impl Into<Bytes>) -> Result<Delivery, SendError> {
        let content = content.into();
        let attempt = |cx: &mut Context<'_>| {
            self.0.client.update(|state, now| {
                match self.queue(state.seats.get(self.0.key), now, content.clone()) {
                    Err(SendError::Full) => state.wait(cx),
                    result => Poll::Ready(result),
                }
            })
        };
        poll_fn(attempt).await
    }

    /// The sends of an earlier run that were taken up from storage. They go out whether or not this is
    /// called, and only the first call returns them.
    pub fn resumed(&self) -> Vec<Delivery> {
        let resumed = self.0.look(|seat| std::mem::take(&mut seat.resumed));
        resumed.into_iter().map(|id| self.follow(id)).collect()
    }

    fn queue(
        &self,
        seat: &mut ChannelState,
        now: Now,
        content: Bytes,
    ) -> Result<Delivery, SendError> {
        let id = seat.member.channel_mut().send(now, content)?;
        seat.deliveries.insert(id.clone(), Default::default());
        Ok(self.follow(id))
    }

    fn follow(&self, id: MessageId) -> Delivery {
        Delivery { channel: self.0.clone(), id, seen: 0 }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.look(|seat| seat.member.channel().config().name().clone());
        f.debug_tuple("Sender").field(&name).finish()
    }
}

/// A message that is queued in a channel. Await it for the [`Outcome`], or drop it: the message goes
/// out all the same, for as long as the channel is not left.
pub struct Delivery {
    channel: Arc<ChannelHandle>,
    id: MessageId,
    /// How many steps [`Self::progress`] has returned.
    seen: usize,
}

impl Delivery {
    /// Its name in the channel, which is the same for every participant.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The next step, in order and from the first. `None` follows [`Progress::Done`].
    pub async fn progress(&mut self) -> Option<Progress> {
        let next = |steps: &[Progress]| match steps.get(self.seen) {
            None => outcome(steps).map(|_| None),
            step => Some(step.cloned()),
        };
        let step = poll_fn(|cx| self.poll_steps(cx, next)).await?;
        self.seen += 1;
        Some(step)
    }

    fn poll_steps<T>(&self, cx: &Context<'_>, find: impl Fn(&[Progress]) -> Option<T>) -> Poll<T> {
        self.channel.look(|seat| seat.deliveries.entry(self.id.clone()).or_default().poll(cx, find))
    }
}

fn outcome(steps: &[Progress]) -> Option<Outcome> {
    if let Some(Progress::Done(outcome)) = steps.last() { Some(outcome.clone()) } else { None }
}

impl Future for Delivery {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_steps(cx, outcome)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let _steps = self.channel.look(|seat| seat.deliveries.remove(&self.id));
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.id).finish()
    }
}
