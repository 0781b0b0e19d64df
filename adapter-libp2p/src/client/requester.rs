//! Sends a request and waits for its reply, within one time limit.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use waku_machine::proto::WakuMessage;
use waku_machine::{Failure, FailureCause, Instant, Outcome, Outgoing, Received, SendError};

use super::replies::{Listener, Replies, SharedReplies};
use super::{Client, Delivery};

/// The range in which the machine accepts a time to live.
const MIN_TIME_TO_LIVE: Duration = Duration::from_millis(1);
const MAX_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);

/// How many items a request looks at before it lets its task do other work, and checks its time.
const ITEMS_PER_POLL: usize = 32;

/// Sends requests, and finds their replies in one long-lived subscription. Clones share that
/// subscription, and any number of requests can be in flight at once, from any tasks.
///
/// Leave the subscription's [recovery](waku_machine::Interest::recovery) on, so that a reply which
/// is published during an outage is fetched from a Store. If replies are ephemeral, or no node has
/// a Store, wait until the subscription is [live](super::Subscription::live) first.
pub struct Requester<S: Replies> {
    client: Client<()>,
    replies: Arc<SharedReplies<S>>,
}

/// Why a request has no reply. Its send has been cancelled, unless the client has shut down and
/// [keeps it](Failure::is_kept) for the rest of its time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The request was not queued.
    #[error("the request was not sent: {0}")]
    Refused(SendError),
    /// The send failed before the time was up.
    #[error("the request failed: {0}")]
    Failed(Failure),
    /// The time was up.
    #[error(
        "no reply came in time, and the request {}",
        if *.may_have_gone_out { "may have gone out" } else { "did not go out" }
    )]
    #[non_exhaustive]
    TimedOut {
        /// Whether a node has accepted the request, or may have.
        may_have_gone_out: bool,
    },
    /// The client shut down after a node had accepted the request.
    #[error("the client shut down before a reply came, and the request may have gone out")]
    Closed,
}

impl RequestError {
    /// Whether the request may reach its recipient all the same. If this is false, it is safe to
    /// make the request again.
    pub fn may_have_gone_out(&self) -> bool {
        match self {
            Self::Refused(_) => false,
            Self::Failed(failure) => failure.may_have_gone_out(),
            Self::TimedOut { may_have_gone_out } => *may_have_gone_out,
            Self::Closed => true,
        }
    }
}

impl<S: Replies> Requester<S> {
    /// Sends with `client`, and reads replies from `replies`, a subscription of that client.
    pub fn new<R>(client: &Client<R>, replies: S) -> Self {
        Self { client: client.cast(), replies: Arc::new(SharedReplies::new(replies)) }
    }

    /// Sends `request`, and returns the first value that `pick` makes of an item that arrives
    /// afterwards. Every request in flight sees every item, so give each an id of its own, and have
    /// `pick` look for that.
    ///
    /// The send is cancelled when this ends for any reason, and when the future is dropped. Its
    /// time to live is cut to `timeout`, so that not even a restart from storage sends it later.
    ///
    /// Items that have arrived before the request are never shown to `pick`. Nor is a message from
    /// a Store whose timestamp is before the request by more than clocks can differ: 20 s, plus
    /// [`Config::clock_skew`](waku_machine::Config::clock_skew).
    pub async fn request<T>(
        &self,
        request: Outgoing,
        timeout: Duration,
        mut pick: impl FnMut(&S::Item) -> Option<T>,
    ) -> Result<T, RequestError> {
        let environment = &self.client.shared.environment;
        let began = environment.monotonic();
        let mut time_is_up = environment.sleep_until(began + timeout);

        let time_limit = timeout.clamp(MIN_TIME_TO_LIVE, MAX_TIME_TO_LIVE);
        let time_to_live = request.get_time_to_live().unwrap_or(time_limit).min(time_limit);
        let listener = self.replies.listen();
        let delivery = self.client.send_message(request.time_to_live(time_to_live));
        let mut send = CancelOnDrop(delivery.map_err(RequestError::Refused)?);

        poll_fn(|cx| {
            let reply = self.poll_reply(cx, &listener, began, &mut pick);
            if let Poll::Ready(Some(value)) = reply {
                return Poll::Ready(Ok(value));
            }
            if let Poll::Ready(Outcome::Failed(failure)) = send.0.poll_unpin(cx) {
                // The send expires together with the request, and either can be noticed first.
                if failure.cause() == FailureCause::Expired && time_to_live == time_limit {
                    let may_have_gone_out = failure.may_have_gone_out();
                    return Poll::Ready(Err(RequestError::TimedOut { may_have_gone_out }));
                }
                return Poll::Ready(Err(RequestError::Failed(failure)));
            }
            if reply.is_ready() {
                return Poll::Ready(Err(RequestError::Closed));
            }
            let timed_out = |()| Err(RequestError::TimedOut { may_have_gone_out: send.cancel() });
            time_is_up.poll_unpin(cx).map(timed_out)
        })
        .await
    }

    /// Shows new items to `pick` until it takes one. Gives `None` once the client has shut down.
    fn poll_reply<T>(
        &self,
        cx: &Context<'_>,
        listener: &Listener<'_, S>,
        began: Instant,
        pick: &mut impl FnMut(&S::Item) -> Option<T>,
    ) -> Poll<Option<T>> {
        for _ in 0..ITEMS_PER_POLL {
            let Some(item) = std::task::ready!(listener.poll_next(cx)) else {
                return Poll::Ready(None);
            };
            let message = Listener::<S>::message_of(&item);
            if message.is_some_and(|message| self.was_stored_before(message, began)) {
                continue;
            }
            if let Some(value) = pick(&item) {
                return Poll::Ready(Some(value));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Whether `message` is from a Store, and too old to answer a request that began at `began`.
    /// That time is worked out anew for each message, since the client may correct its clock.
    fn was_stored_before(&self, message: &Received, began: Instant) -> bool {
        if !message.is_recovered() {
            return false;
        }
        let (now, clock_skew) = self.client.shared.with(|state| {
            let client = state.endpoint.client();
            (client.corrected_time(), client.config().get_clock_skew())
        });
        let age = self.client.shared.environment.monotonic().since(began);
        let earliest = now - age - clock_skew - WakuMessage::STAMP_TOLERANCE;
        message.message().timestamp().is_some_and(|timestamp| timestamp < earliest)
    }
}

/// A send that must not outlive its request.
struct CancelOnDrop(Delivery);

impl CancelOnDrop {
    /// Cancels the send now, and returns whether it may have gone out.
    fn cancel(&mut self) -> bool {
        self.0.cancel();
        match (&mut self.0).now_or_never() {
            Some(Outcome::Failed(failure)) => failure.may_have_gone_out(),
            _ => true,
        }
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<S: Replies> Clone for Requester<S> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), replies: self.replies.clone() }
    }
}

impl<S: Replies> fmt::Debug for Requester<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requester").finish_non_exhaustive()
    }
}
