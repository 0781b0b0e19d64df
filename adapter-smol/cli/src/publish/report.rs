//! The lines that follow each message of `waku publish`.

use std::fmt;

use futures::stream::{self, LocalBoxStream, Stream, StreamExt};
use serde::Serialize;
use waku_adapter_smol::{Delivery, MessageHash, Outcome, Progress, channel};

use crate::output::{Escaped, as_text};

/// One step of one message.
#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    step: Step,
    /// The number of the line of input, or `None` for a message that an earlier run queued.
    line: Option<u64>,
    /// The id of the message, if it was sent in a channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Step {
    Durable,
    Sent {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    Restamped {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    /// Nodes have taken this many parts of a large message.
    Parts {
        sent: usize,
        total: usize,
    },
    /// A Store has a message of a channel that nobody has acknowledged yet.
    Stored,
    Confirmed {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    #[serde(rename = "confirmed")]
    Acknowledged {
        by: String,
    },
    Accepted {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
        reason: String,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        kept: bool,
    },
    Failed {
        reason: String,
        may_have_gone_out: bool,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        kept: bool,
    },
}

pub(super) type Reports = LocalBoxStream<'static, Report>;

/// Where a message came from.
pub(super) enum Source {
    /// It was taken up from the state directory.
    EarlierRun,
    /// It is a line of the input. With a state directory, exactly one `durable` is reported before
    /// any outcome but a failure, even if the message got through before it was saved.
    Line { number: u64, has_state: bool },
}

/// A queued message.
pub(super) struct Queued {
    steps: LocalBoxStream<'static, Step>,
    id: Option<String>,
}

impl Report {
    pub(super) fn is_failure(&self) -> bool {
        matches!(self.step, Step::Failed { .. })
    }

    pub(super) fn awaits_acknowledgement(&self) -> bool {
        self.id.is_some() && matches!(self.step, Step::Sent { .. })
    }

    /// The ids of the message and of the participant, if this tells of an acknowledgement.
    pub(super) fn acknowledgement(&self) -> Option<(String, String)> {
        let Step::Acknowledged { by } = &self.step else { return None };
        Some((self.id.clone()?, by.clone()))
    }
}

impl Queued {
    pub(super) fn refused(reason: impl fmt::Display) -> Self {
        let step =
            Step::Failed { reason: reason.to_string(), may_have_gone_out: false, kept: false };
        Self::new(stream::iter([Some(step)]), None)
    }

    fn new(steps: impl Stream<Item = Option<Step>> + 'static, id: Option<String>) -> Self {
        Self { steps: steps.filter_map(std::future::ready).boxed_local(), id }
    }

    /// The reports of this message.
    pub(super) fn follow(self, source: Source) -> Reports {
        let (line, mut needs_durable) = match source {
            Source::EarlierRun => (None, false),
            Source::Line { number, has_state } => (Some(number), has_state),
        };
        let steps = self.steps.flat_map(move |step| {
            let is_safe = !matches!(
                step,
                Step::Sent { .. }
                    | Step::Parts { .. }
                    | Step::Restamped { .. }
                    | Step::Failed { .. }
            );
            let mut durable = None;
            if is_safe && needs_durable {
                needs_durable = false;
                durable = Some(Step::Durable);
            }
            let other = if let Step::Durable = step { None } else { Some(step) };
            stream::iter(durable.into_iter().chain(other))
        });
        steps.map(move |step| Report { step, line, id: self.id.clone() }).boxed_local()
    }
}

impl From<Delivery> for Queued {
    fn from(delivery: Delivery) -> Self {
        let progress = stream::unfold(delivery, async |mut it| Some((it.progress().await?, it)));
        Self::new(progress.map(Step::of), None)
    }
}

impl From<channel::Delivery> for Queued {
    fn from(delivery: channel::Delivery) -> Self {
        let id = delivery.id().as_str().into();
        let progress = stream::unfold(delivery, async |mut it| Some((it.progress().await?, it)));
        let mut is_kept = false;
        let steps = progress.map(move |progress| {
            is_kept |= progress == channel::Progress::Kept;
            Step::of_channel(progress, is_kept)
        });
        Self::new(steps, Some(id))
    }
}

impl Step {
    fn of(progress: Progress) -> Option<Self> {
        Some(match progress {
            Progress::Durable => Self::Durable,
            Progress::Sent { hash, .. } => Self::Sent { hash },
            Progress::Restamped { hash, .. } => Self::Restamped { hash },
            Progress::Done(Outcome::Confirmed { hash, .. }) => Self::Confirmed { hash },
            Progress::Done(outcome @ Outcome::Accepted { hash, unconfirmed, .. }) => {
                Self::Accepted { hash, reason: unconfirmed.to_string(), kept: outcome.is_kept() }
            }
            Progress::Done(Outcome::Failed(failure)) => Self::Failed {
                reason: failure.to_string(),
                may_have_gone_out: failure.may_have_gone_out(),
                kept: failure.is_kept(),
            },
            _ => return None,
        })
    }

    fn of_channel(progress: channel::Progress, kept: bool) -> Option<Self> {
        use channel::{Outcome, Progress};
        Some(match progress {
            Progress::Durable => Self::Durable,
            Progress::Sent { hash, .. } => Self::Sent { hash },
            Progress::Parts { sent, total, .. } => Self::Parts { sent, total },
            Progress::Stored => Self::Stored,
            Progress::Done(Outcome::Confirmed { by, .. }) => {
                Self::Acknowledged { by: by.as_str().into() }
            }
            Progress::Done(Outcome::Accepted { hash, .. }) => {
                Self::Accepted { hash, reason: "no participant acknowledged it".into(), kept }
            }
            Progress::Done(Outcome::Failed(failure)) => Self::Failed {
                may_have_gone_out: failure.may_have_gone_out(),
                reason: failure.to_string(),
                kept,
            },
            _ => return None,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: ")?,
            None => write!(f, "from an earlier run: ")?,
        }
        match &self.step {
            Step::Durable => write!(f, "safe from a crash"),
            Step::Sent { hash } => write!(f, "sent as {hash}"),
            Step::Restamped { hash } => write!(f, "too old for Stores, so sent again as {hash}"),
            Step::Parts { sent, total } => write!(f, "{sent} of {total} parts sent"),
            Step::Stored => write!(f, "in a Store, for those who are away"),
            Step::Confirmed { .. } => write!(f, "confirmed"),
            Step::Acknowledged { by } => write!(f, "confirmed by {}", Escaped(by)),
            Step::Accepted { reason, .. } => write!(f, "accepted, but not confirmed: {reason}"),
            Step::Failed { reason, .. } => write!(f, "FAILED: {reason}"),
        }
    }
}
