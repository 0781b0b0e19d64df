//! `waku publish`.

mod alone_warning;
mod destination;
mod report;

use std::io::IsTerminal;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::poll_fn;
use futures::stream::{self, SelectAll, Stream, StreamExt};
use smol::Unblock;
use smol::future::FutureExt;
use smol::io::BufReader;
use waku_adapter_smol::{Cipher, Client, ContentTopic, Plain, channel};

use self::alone_warning::AloneWarning;
use self::destination::{Destination, Sent};
use self::report::{Queued, Reports};
use crate::files::FileFlags;
use crate::flags::{self, ClientFlags};
use crate::input::{Line, Lines};
use crate::keys::{KeyFlags, Use};
use crate::mode::{self, ModeFlags};
use crate::output::Output;
use crate::session;

/// How far the reading of standard input runs ahead of the outbox.
const READ_AHEAD: usize = 64 << 10;

/// Send each line of standard input as a message
#[derive(clap::Args)]
#[command(override_usage = "echo TEXT | waku publish [OPTIONS] --peer <PEER> --topic <TOPIC>")]
pub(crate) struct Publish {
    /// The content topic, such as /toychat/2/lobby/proto
    #[arg(long, value_name = "TOPIC")]
    topic: ContentTopic,
    /// How long a message may take to reach its outcome
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = flags::duration)]
    ttl: Duration,
    /// Ask Stores not to keep the messages
    #[arg(long, conflicts_with = "channel")]
    ephemeral: bool,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    mode: ModeFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    client: ClientFlags,
}

/// Standard input, and where its lines go.
struct Input {
    lines: Lines<BufReader<Unblock<std::io::Stdin>>>,
    destination: Destination,
    /// How many lines have been read.
    count: u64,
    /// False once the destination takes no more lines.
    is_open: bool,
}

impl Publish {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let cipher =
            self.keys.cipher(if self.mode.channel.is_some() { Use::Both } else { Use::Seal })?;
        let cipher = cipher.unwrap_or_else(|| Box::new(Plain));
        let topics = std::slice::from_ref(&self.topic);
        let builder = self.mode.apply(self.client.builder(topics)?);
        let builder = builder.configure(|config| config.time_to_live(self.ttl));
        let inputs = self.keys.inputs().chain(self.client.inputs()).collect();
        let builder = self.files.apply(builder, inputs)?;
        session::run_until_interrupted(builder, topics, async |client| {
            self.start(client, cipher, output).await
        })
        .await
    }

    async fn start(
        &self,
        client: &Client,
        cipher: Box<dyn Cipher>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let topic = self.topic.clone();
        let ephemeral = self.ephemeral;
        let Some(name) = self.mode.channel.clone() else {
            let destination =
                Destination::Plain { client: client.clone(), topic, ephemeral, cipher };
            return self.publish(client, destination, output).await;
        };
        let config = channel::Config::new(topic, name).time_to_live(self.ttl);
        let channel = client.join(config, cipher).map_err(mode::not_joined)?;
        let destination = Destination::Channel(channel.sender().clone());
        // Acknowledgements queue behind others' messages, so those must be read.
        let discard = async {
            channel.count().await;
            std::future::pending().await
        };
        self.publish(client, destination, output).or(discard).await
    }

    async fn publish(
        &self,
        client: &Client,
        destination: Destination,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        mode::print_listeners(client, output).await?;
        if std::io::stdin().is_terminal() {
            output.remark("Type a message on each line, and Ctrl-D to end.");
        }
        let mut alone_warning = AloneWarning::NothingSent;
        let resumed = destination.resumed().into_iter().map(|queued| queued.follow(None, false));
        let mut under_way: SelectAll<Reports> = resumed.collect();
        let mut input = pin!(self.queue_lines(client, destination).fuse());
        let mut failed = 0_u64;
        let mut read_error = None;
        loop {
            // Reports are taken before input, so a stalled reader of the output also stops the input.
            // This gives false once the input has ended and every message has its outcome.
            let gather = poll_fn(|cx| {
                alone_warning.watch(cx);
                let mut gathered = false;
                while !output.is_full() {
                    if let Poll::Ready(Some(report)) = under_way.poll_next_unpin(cx) {
                        if report.is_failure() {
                            failed += 1;
                        }
                        alone_warning.note(&report);
                        output.push(&report);
                        gathered = true;
                        continue;
                    }
                    match input.poll_next_unpin(cx) {
                        Poll::Ready(Some(Ok(reports))) => under_way.push(reports),
                        Poll::Ready(Some(Err(error))) => read_error = Some(error),
                        Poll::Ready(None) if under_way.is_empty() => return Poll::Ready(false),
                        _ if gathered => break,
                        _ => return Poll::Pending,
                    }
                }
                Poll::Ready(true)
            });
            let has_more = gather.await;
            output.flush().await.context("cannot write to standard output")?;
            if !has_more {
                break;
            }
        }
        if let Some(error) = read_error {
            return Err(error).context("cannot read standard input");
        }
        ensure!(failed == 0, "{failed} of the messages failed");
        Ok(())
    }

    /// Queues each line once there is room for it, until the input or the client ends.
    fn queue_lines(
        &self,
        client: &Client,
        destination: Destination,
    ) -> impl Stream<Item = std::io::Result<Reports>> {
        let limit = client.network().max_message_size();
        let stdin = BufReader::new(Unblock::with_capacity(READ_AHEAD, std::io::stdin()));
        let input = Input { lines: Lines::new(stdin, limit), destination, count: 0, is_open: true };
        stream::try_unfold(input, move |mut input| async move {
            if !input.is_open {
                return Ok(None);
            }
            let closed = async {
                let _reported_by_the_session = client.closed().await;
                Ok(None)
            };
            let queued = match input.lines.next().or(closed).await? {
                None => return Ok(None),
                Some(Line::TooLong(len)) => Queued::refused(format!(
                    "the line is {len} bytes, but this network relays at most {limit}"
                )),
                Some(Line::Payload(payload)) => {
                    let Sent { queued, is_open } = input.destination.send(payload.into()).await;
                    input.is_open = is_open;
                    queued
                }
            };
            input.count += 1;
            let reports = queued.follow(Some(input.count), self.files.has_state());
            Ok(Some((reports, input)))
        })
    }
}
