//! Following one message to its outcome.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use waku_machine::proto::{MessageHash, WakuMessage};
use waku_machine::{Failure, Outcome, Progress, SendId};

use crate::shared::ClientRef;
use crate::shared::wakers::Waiter;

/// A queued message. Await it for the [`Outcome`], or drop it: the message goes out all the same.
/// Its waits are safe to cancel.
pub struct Delivery {
    client: Arc<ClientRef>,
    id: SendId,
    /// How many steps [`Self::progress`] has returned.
    steps_returned: usize,
    resumed_message: Option<Box<WakuMessage>>,
}

impl Delivery {
    pub(super) fn new(client: Arc<ClientRef>, id: SendId) -> Self {
        Self { client, id, steps_returned: 0, resumed_message: None }
    }

    pub(super) fn resumed(client: Arc<ClientRef>, id: SendId, message: WakuMessage) -> Self {
        Self { client, id, steps_returned: 0, resumed_message: Some(Box::new(message)) }
    }

    /// The message as storage held it, if this is one of
    /// [`Client::resumed`](crate::Client::resumed). A send of this run gives `None`, so that
    /// holding its delivery does not hold its payload.
    pub fn message(&self) -> Option<&WakuMessage> {
        self.resumed_message.as_deref()
    }

    /// The id of the send, which with storage survives a restart.
    pub fn id(&self) -> SendId {
        self.id
    }

    /// Stops trying. The outcome follows at once, and says whether the message may have gone out.
    pub fn cancel(&self) {
        self.client.update(|state, now| state.client().cancel(now, self.id));
    }

    /// Waits until a node has taken the message, without waiting for its confirmation.
    pub async fn sent(&mut self) -> Result<MessageHash, Failure> {
        let pick = |step: &Progress| match step {
            Progress::Sent { hash, .. }
            | Progress::Done(Outcome::Confirmed { hash, .. } | Outcome::Accepted { hash, .. }) => {
                Some(Ok(*hash))
            }
            Progress::Done(Outcome::Failed(failure)) => Some(Err(failure.clone())),
            _ => None,
        };
        poll_fn(|cx| self.poll_steps(cx, |steps| steps.iter().find_map(pick))).await
    }

    /// Waits until a crash can no longer lose the message: it is in storage, or has reached an
    /// outcome other than failure.
    pub async fn durable(&mut self) -> Result<(), Failure> {
        let pick = |step: &Progress| match step {
            Progress::Done(Outcome::Failed(failure)) => Some(Err(failure.clone())),
            Progress::Durable | Progress::Done(_) => Some(Ok(())),
            _ => None,
        };
        poll_fn(|cx| self.poll_steps(cx, |steps| steps.iter().find_map(pick))).await
    }

    /// The next step, in order and from the first. `None` follows [`Progress::Done`].
    pub async fn progress(&mut self) -> Option<Progress> {
        // This gives `Some(None)` after the last step, and `None` to wait for the next.
        let next = |steps: &[Progress]| match (steps.get(self.steps_returned), steps.last()) {
            (Some(step), _) => Some(Some(step.clone())),
            (None, Some(Progress::Done(_))) => Some(None),
            (None, _) => None,
        };
        let step = poll_fn(|cx| self.poll_steps(cx, next)).await?;
        self.steps_returned += 1;
        Some(step)
    }

    /// Ready once `find` has an answer in the steps so far.
    fn poll_steps<T>(
        &self,
        cx: &mut Context<'_>,
        find: impl Fn(&[Progress]) -> Option<T>,
    ) -> Poll<T> {
        self.client.poll(cx, Waiter::Delivery(self.id), |state| {
            find(&state.deliveries[&self.id]).map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Future for Delivery {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_steps(cx, |steps| match steps.last() {
            Some(Progress::Done(outcome)) => Some(outcome.clone()),
            _ => None,
        })
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let _waker_to_drop_outside_the_lock = self.client.with(|state| {
            state.deliveries.remove(&self.id);
            state.wakers.take(&Waiter::Delivery(self.id))
        });
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.id).finish()
    }
}
