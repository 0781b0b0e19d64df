//! Following one message to its outcome.

use std::pin::pin;
use std::task::{Context, Poll, ready};

use waku_adapter_smol::{self as waku, channel};

use crate::error::{Result, WakuError};
use crate::outcome::{Outcome, SendProgress, push_channel_step, push_step};
use crate::wakeups::Wakeups;
use crate::watched::Watched;

/// A queued message. It goes out whether or not anybody waits for it, and cancelling a wait does not
/// cancel it. Any number of tasks can wait, and each sees every step.
#[derive(uniffi::Object)]
pub(crate) struct Delivery {
    id: String,
    resumed_message: Option<ResumedMessage>,
    state: Watched<State>,
    wakeups: Wakeups,
}

/// A message that an earlier run has left in storage.
#[derive(Clone, uniffi::Record)]
pub(crate) struct ResumedMessage {
    content_topic: String,
    /// The payload as it goes out, and so encrypted if it was sent through a cipher.
    payload: Vec<u8>,
}

struct State {
    source: Source,
    steps: Vec<SendProgress>,
}

enum Source {
    Plain(waku::Delivery),
    Channel(channel::Delivery),
    /// All steps have been read. The adapter's handle is gone, and keeps no client or channel alive.
    Ended,
}

impl State {
    /// Reads the steps that have been made. It is ready once there will be no more.
    fn poll_steps(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.source {
            Source::Plain(delivery) => {
                while let Some(step) = ready!(pin!(delivery.progress()).poll(cx)) {
                    push_step(&mut self.steps, step);
                }
            }
            Source::Channel(delivery) => {
                while let Some(step) = ready!(pin!(delivery.progress()).poll(cx)) {
                    push_channel_step(&mut self.steps, step);
                }
            }
            Source::Ended => {}
        }
        self.source = Source::Ended;
        Poll::Ready(())
    }
}

impl Delivery {
    pub(crate) fn plain(inner: waku::Delivery, wakeups: Wakeups) -> Self {
        let resumed_message = inner.message().map(|message| ResumedMessage {
            content_topic: message.content_topic().as_str().into(),
            payload: message.payload().to_vec(),
        });
        let id = inner.id().number().to_string();
        Self { resumed_message, ..Self::new(id, Source::Plain(inner), wakeups) }
    }

    pub(crate) fn in_channel(inner: channel::Delivery, wakeups: Wakeups) -> Self {
        Self::new(inner.id().to_string(), Source::Channel(inner), wakeups)
    }

    fn new(id: String, source: Source, wakeups: Wakeups) -> Self {
        let state = Watched::new(State { source, steps: Vec::new() });
        Self { id, resumed_message: None, state, wakeups }
    }

    /// Lets go of the adapter's handle if the send has ended.
    pub(crate) fn release_if_ended(&self) {
        let _ = self.state.with(State::poll_steps);
    }

    /// Waits until `find` has an answer in the steps so far.
    async fn find<T>(&self, find: impl Fn(&[SendProgress]) -> Option<T>) -> T {
        let check = |state: &mut State, cx: &mut Context<'_>| {
            let _ = state.poll_steps(cx);
            find(&state.steps).map_or(Poll::Pending, Poll::Ready)
        };
        self.wakeups.run(self.state.wait(check)).await
    }

    /// Waits for a step that `is_wanted`, or else for the outcome.
    async fn reach(&self, is_wanted: fn(&SendProgress) -> bool) -> Result<()> {
        let pick = |step: &SendProgress| match step {
            SendProgress::Done { outcome: Outcome::Failed { reason, .. } } => {
                Some(Err(WakuError::SendFailed(reason.clone())))
            }
            SendProgress::Done { .. } => Some(Ok(())),
            step => is_wanted(step).then_some(Ok(())),
        };
        self.find(|steps| steps.iter().find_map(pick)).await
    }
}

#[uniffi::export]
impl Delivery {
    /// The id of the send, which with storage survives a restart. In a channel it is the id of the
    /// message, and is the same for every participant.
    fn id(&self) -> String {
        self.id.clone()
    }

    /// The message, if this is one of the client's `resumed` sends.
    fn resumed_message(&self) -> Option<ResumedMessage> {
        self.resumed_message.clone()
    }

    /// Waits until the send has ended.
    async fn outcome(&self) -> Outcome {
        self.find(|steps| match steps.last() {
            Some(SendProgress::Done { outcome }) => Some(outcome.clone()),
            _ => None,
        })
        .await
    }

    /// Waits until a node has taken the message, without waiting for its confirmation.
    async fn sent(&self) -> Result<()> {
        self.reach(|step| matches!(step, SendProgress::Sent { .. })).await
    }

    /// Waits until a crash can no longer lose the message.
    async fn durable(&self) -> Result<()> {
        self.reach(|step| matches!(step, SendProgress::Durable | SendProgress::Stored)).await
    }

    /// Waits for the step with this index, counted from 0. Gives nothing if the send ends before.
    async fn step(&self, index: u32) -> Option<SendProgress> {
        // This gives `Some(None)` after the last step, and `None` to go on waiting.
        self.find(|steps| match (steps.get(index as usize), steps.last()) {
            (Some(step), _) => Some(Some(step.clone())),
            (None, Some(SendProgress::Done { .. })) => Some(None),
            (None, _) => None,
        })
        .await
    }

    /// Stops trying. The outcome follows at once, and says whether the message may have gone out.
    fn cancel(&self) {
        self.state.with(|state, _| match &state.source {
            Source::Plain(delivery) => delivery.cancel(),
            Source::Channel(delivery) => delivery.cancel(),
            Source::Ended => {}
        });
    }
}
