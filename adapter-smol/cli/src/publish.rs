//! `waku publish`.

use std::fmt;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::poll_fn;
use futures::stream::{self, LocalBoxStream, SelectAll, Stream, StreamExt};
use serde::Serialize;
use smol::Unblock;
use smol::future::FutureExt;
use smol::io::BufReader;
use waku_adapter_smol::{
    Client, ContentTopic, Delivery, MessageHash, Outcome, Outgoing, Progress, SendError,
};

use crate::flags::{self, ClientFlags, FileFlags};
use crate::input::{Line, Lines};
use crate::mode::{self, ModeFlags};
use crate::output::{Output, as_text};
use crate::session;

/// How far the reading of standard input runs ahead of the outbox.
const READ_AHEAD: usize = 64 << 10;

/// Send each line of standard input as a message
#[derive(clap::Args)]
pub(crate) struct Publish {
    /// The content topic, such as /toychat/2/lobby/proto
    #[arg(long, value_name = "TOPIC")]
    topic: ContentTopic,
    /// How long a message may take to reach its outcome
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = flags::duration)]
    ttl: Duration,
    /// Ask Stores not to keep the messages
    #[arg(long)]
    ephemeral: bool,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    mode: ModeFlags,
    #[command(flatten)]
    client: ClientFlags,
}

/// One step of one message. A message that an earlier run queued has no line.
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    step: Step,
    line: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Step {
    Durable,
    Sent {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    Restamped {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    Confirmed {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
    },
    Accepted {
        #[serde(serialize_with = "as_text")]
        hash: MessageHash,
        reason: String,
    },
    Failed {
        reason: String,
        may_have_gone_out: bool,
    },
}

type Reports = LocalBoxStream<'static, Report>;

impl Publish {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let builder = self.mode.apply(self.client.builder(std::slice::from_ref(&self.topic))?);
        let builder =
            self.files.apply(builder.configure(|config| config.time_to_live(self.ttl)))?;
        session::run_until_interrupted(builder, async |client| self.publish(client, output).await)
            .await
    }

    async fn publish(&self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        mode::print_listeners(client, output).await?;
        let mut input = pin!(self.queue_lines(client).fuse());
        let resumed = client.resumed().into_iter().map(|delivery| follow(delivery, None, false));
        let mut under_way: SelectAll<Reports> = resumed.collect();
        let (mut failed, mut unreadable) = (0_u64, None);
        loop {
            // Reports come first, so input is not read while the output is not.
            let gather = poll_fn(|cx| {
                let mut gathered = false;
                while !output.is_full() {
                    if let Poll::Ready(Some(report)) = under_way.poll_next_unpin(cx) {
                        failed += u64::from(matches!(report.step, Step::Failed { .. }));
                        output.push(&report);
                        gathered = true;
                        continue;
                    }
                    match input.poll_next_unpin(cx) {
                        Poll::Ready(Some(Ok(reports))) => under_way.push(reports),
                        Poll::Ready(Some(Err(error))) => unreadable = Some(error),
                        Poll::Ready(None) if under_way.is_empty() => return Poll::Ready(false),
                        _ if gathered => break,
                        _ => return Poll::Pending,
                    }
                }
                Poll::Ready(true)
            });
            let more = gather.await;
            output.flush().await.context("cannot write to standard output")?;
            if !more {
                break;
            }
        }
        unreadable.map_or(Ok(()), Err).context("cannot read standard input")?;
        ensure!(failed == 0, "{failed} of the messages failed");
        Ok(())
    }

    /// Queues each line once there is room for it, until the input or the client ends.
    fn queue_lines(&self, client: &Client) -> impl Stream<Item = std::io::Result<Reports>> {
        let limit = client.network().max_message_size();
        let stdin = BufReader::new(Unblock::with_capacity(READ_AHEAD, std::io::stdin()));
        let start = Some((Lines::new(stdin, limit), 1));
        stream::try_unfold(start, move |place| async move {
            let Some((mut lines, number)) = place else { return Ok(None) };
            let closed = async {
                let _reported_by_the_session = client.closed().await;
                Ok(None)
            };
            let queued = match lines.next().or(closed).await? {
                None => return Ok(None),
                Some(Line::TooLong(len)) => {
                    Err(format!("the line is {len} bytes, but this network relays at most {limit}"))
                }
                Some(Line::Payload(payload)) => {
                    let message =
                        Outgoing::new(self.topic.clone(), payload).ephemeral(self.ephemeral);
                    match client.send_when_room(message).await {
                        Err(error @ SendError::ShutDown) => {
                            return Ok(Some((refused(number, error.to_string()), None)));
                        }
                        result => result.map_err(|error| error.to_string()),
                    }
                }
            };
            let reports = match queued {
                Ok(delivery) => follow(delivery, Some(number), self.files.has_state()),
                Err(reason) => refused(number, reason),
            };
            Ok(Some((reports, Some((lines, number + 1)))))
        })
    }
}

fn refused(line: u64, reason: String) -> Reports {
    let step = Step::Failed { reason, may_have_gone_out: false };
    stream::iter([Report { step, line: Some(line) }]).boxed_local()
}

/// With `owes_durable`, a message that gets through before it is saved is reported durable then.
fn follow(delivery: Delivery, line: Option<u64>, mut owes_durable: bool) -> Reports {
    let progress =
        stream::unfold(delivery, async |mut delivery| Some((delivery.progress().await?, delivery)));
    let steps = progress.flat_map(move |progress| {
        let step = Step::of(progress);
        let is_safe =
            matches!(step, Some(Step::Durable | Step::Confirmed { .. } | Step::Accepted { .. }));
        let durable = (is_safe && std::mem::take(&mut owes_durable)).then_some(Step::Durable);
        stream::iter(durable.into_iter().chain(step.filter(|step| !matches!(step, Step::Durable))))
    });
    steps.map(move |step| Report { step, line }).boxed_local()
}

impl Step {
    fn of(progress: Progress) -> Option<Self> {
        Some(match progress {
            Progress::Durable => Self::Durable,
            Progress::Sent { hash, .. } => Self::Sent { hash },
            Progress::Restamped { hash, .. } => Self::Restamped { hash },
            Progress::Done(Outcome::Confirmed { hash, .. }) => Self::Confirmed { hash },
            Progress::Done(Outcome::Accepted { hash, unconfirmed, .. }) => {
                Self::Accepted { hash, reason: unconfirmed.to_string() }
            }
            Progress::Done(Outcome::Failed(failure)) => Self::Failed {
                reason: failure.to_string(),
                may_have_gone_out: failure.may_have_gone_out(),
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
            Step::Confirmed { .. } => write!(f, "confirmed"),
            Step::Accepted { reason, .. } => write!(f, "accepted, but not confirmed: {reason}"),
            Step::Failed { reason, .. } => write!(f, "FAILED: {reason}"),
        }
    }
}
