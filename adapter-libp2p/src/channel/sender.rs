//! Sending in a channel, and following one message to its outcome.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use waku_machine::Now;
use waku_machine::channel::CipherInfo;
use waku_machine::proto::Cipher;

use super::{ChannelHandle, Failure, JoinError, MessageId, Outcome, Progress, SendError};
use crate::driver::ciphers::CipherWork;
use crate::shared::state::State;
use crate::shared::wakers::Waiter;

/// Sends in one [`Channel`](super::Channel). Clones are handles on the same channel.
#[derive(Clone)]
pub struct Sender {
    pub(super) channel: Arc<ChannelHandle>,
}

impl Sender {
    /// Queues a message, or refuses it at once. It never waits.
    pub fn send(&self, content: impl Into<Bytes>) -> Result<Delivery, SendError> {
        let content = content.into();
        let id = self.channel.client.update(|state, now| self.queue(state, now, content))?;
        Ok(self.delivery(id))
    }

    /// As [`Self::send`], but waits while the channel's outbox is full. If the future is dropped,
    /// the message has not been queued.
    pub async fn send_when_room(&self, content: impl Into<Bytes>) -> Result<Delivery, SendError> {
        let content = content.into();
        let attempt = |cx: &mut Context<'_>| {
            self.channel.client.poll_update(cx, Waiter::AnyChange, |state, now| {
                match self.queue(state, now, content.clone()) {
                    Err(SendError::Full) => Poll::Pending,
                    result => Poll::Ready(result),
                }
            })
        };
        let id = poll_fn(attempt).await?;
        Ok(self.delivery(id))
    }

    /// Publishes an event of the moment, such as "is typing". It reaches only those who are
    /// listening, is never repeated, and has no outcome. It must fit into one Waku message.
    pub fn send_ephemeral(&self, content: impl Into<Bytes>) -> Result<(), SendError> {
        let content = content.into();
        let ChannelHandle { client, key } = &*self.channel;
        client.update(|state, now| state.endpoint.send_ephemeral(now, *key, content))
    }

    /// The longest content that can be sent.
    pub fn max_content_len(&self) -> usize {
        self.channel.inspect(|channel| channel.max_content_len())
    }

    /// Seals the messages that are sent from now on with `cipher`. Earlier ones stay under their
    /// own key, and the earlier ciphers go on opening what they sealed. Fails if `cipher` adds too
    /// much for the network, or if the channel has been left.
    ///
    /// Storage keeps no key, so give the next [join](crate::Client::join) a
    /// [`Keyring`](super::Keyring) of all that are still needed.
    pub fn change_cipher(&self, cipher: impl Cipher + 'static) -> Result<(), JoinError> {
        let info = CipherInfo::of(&cipher);
        // If the change fails, the cipher stays here, and so is not dropped under the lock.
        let mut cipher: Option<Box<dyn Cipher>> = Some(Box::new(cipher));
        let ChannelHandle { client, key } = &*self.channel;
        client.update(|state, now| {
            state.endpoint.change_cipher(now, *key, info)?;
            if let Some(cipher) = cipher.take() {
                state.cipher_work.push(CipherWork::Change(*key, cipher));
            }
            Ok(())
        })
    }

    /// The sends of an earlier run that were taken up from storage. They go out whether or not this
    /// is called, and only the first call returns them.
    pub fn resumed(&self) -> Vec<Delivery> {
        let resumed = self
            .channel
            .client
            .with(|state| std::mem::take(&mut self.channel.state(state).resumed));
        resumed.into_iter().map(|id| self.delivery(id)).collect()
    }

    fn queue(&self, state: &mut State, now: Now, content: Bytes) -> Result<MessageId, SendError> {
        let id = state.endpoint.send(now, self.channel.key, content)?;
        self.channel.state(state).deliveries.insert(id.clone(), Vec::new());
        Ok(id)
    }

    fn delivery(&self, id: MessageId) -> Delivery {
        Delivery { channel: self.channel.clone(), id, steps_returned: 0 }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.channel.inspect(|channel| channel.config().name().clone());
        f.debug_tuple("Sender").field(&name).finish()
    }
}

/// A message that is queued in a channel. Await it for the [`Outcome`], or drop it: the message
/// goes out all the same, for as long as the channel is not left.
pub struct Delivery {
    channel: Arc<ChannelHandle>,
    id: MessageId,
    /// How many steps [`Self::progress`] has returned.
    steps_returned: usize,
}

impl Delivery {
    /// The id of the message, which is the same for every participant.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// Stops trying. The outcome follows at once, and says whether the message may have gone out.
    /// If it cannot have, it is withdrawn.
    pub fn cancel(&self) {
        let ChannelHandle { client, key } = &*self.channel;
        client.update(|state, now| state.endpoint.cancel(now, *key, &self.id));
    }

    /// Waits until a node has taken the whole message, without waiting for an acknowledgement.
    pub async fn sent(&mut self) -> Result<(), Failure> {
        self.reach(|step| matches!(step, Progress::Sent { .. })).await
    }

    /// Waits until a crash can no longer lose the message: it is in storage or in a Store, or has
    /// reached an outcome other than failure.
    pub async fn durable(&mut self) -> Result<(), Failure> {
        self.reach(|step| matches!(step, Progress::Durable | Progress::Stored)).await
    }

    /// Waits for a step that `is_wanted`, or else for the outcome.
    async fn reach(&self, is_wanted: fn(&Progress) -> bool) -> Result<(), Failure> {
        let pick = |step: &Progress| match step {
            Progress::Done(Outcome::Failed(failure)) => Some(Err(failure.clone())),
            Progress::Done(_) => Some(Ok(())),
            step => is_wanted(step).then_some(Ok(())),
        };
        poll_fn(|cx| self.poll_steps(cx, |steps| steps.iter().find_map(pick))).await
    }

    /// The next step, in order and from the first. `None` follows [`Progress::Done`].
    pub async fn progress(&mut self) -> Option<Progress> {
        // This gives `Some(None)` after the last step, and `None` to wait for the next.
        let next = |steps: &[Progress]| match steps.get(self.steps_returned) {
            Some(step) => Some(Some(step.clone())),
            None if outcome(steps).is_some() => Some(None),
            None => None,
        };
        let step = poll_fn(|cx| self.poll_steps(cx, next)).await?;
        self.steps_returned += 1;
        Some(step)
    }

    /// Ready once `find` has an answer in the steps so far.
    fn poll_steps<T>(&self, cx: &Context<'_>, find: impl Fn(&[Progress]) -> Option<T>) -> Poll<T> {
        self.channel.client.poll(cx, self.waiter(), |state| {
            find(&self.channel.state(state).deliveries[&self.id]).map_or(Poll::Pending, Poll::Ready)
        })
    }

    fn waiter(&self) -> Waiter {
        Waiter::ChannelDelivery(self.channel.key, self.id.clone())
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
        let _waker_to_drop_outside_the_lock = self.channel.client.with(|state| {
            self.channel.state(state).deliveries.remove(&self.id);
            state.wakers.take(&self.waiter())
        });
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.id).finish()
    }
}
