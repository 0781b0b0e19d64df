//! `waku publish`.

mod alone_warning;
mod destination;
mod publisher;
mod report;

use std::io::IsTerminal;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::future::poll_fn;
use futures::stream::{self, Stream, StreamExt};
use smol::Unblock;
use smol::future::FutureExt;
use smol::io::BufReader;
use waku_adapter_smol::{Cipher, Client, ContentTopic, Plain, channel};

use self::destination::{Destination, Sent};
use self::publisher::{Acknowledgements, Publisher};
use self::report::{Queued, Reports, Source};
use crate::files::FileFlags;
use crate::flags::{self, ClientFlags};
use crate::input::{Line, Lines};
use crate::keys::{KeyFlags, Use};
use crate::mode::{self, ModeFlags};
use crate::output::Output;
use crate::session;

/// How many bytes of standard input are read ahead of the outbox.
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
    #[cfg(feature = "rln")]
    #[command(flatten)]
    rln: crate::rln_flags::RlnFlags,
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
        let topics = std::slice::from_ref(&self.topic);
        let builder = self.mode.apply(self.client.builder(topics)?);
        let builder = builder.configure(|config| config.time_to_live(self.ttl));
        let inputs = self.keys.inputs().chain(self.client.inputs());
        #[cfg(feature = "rln")]
        let (builder, inputs) = (self.rln.apply(builder).await?, inputs.chain(self.rln.inputs()));
        let builder = self.files.apply(builder, inputs.collect())?;
        session::run_until_interrupted(builder, topics, async |client| {
            self.start(client, cipher, output).await
        })
        .await
    }

    async fn start(
        &self,
        client: &Client,
        cipher: Option<Box<dyn Cipher>>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let topic = self.topic.clone();
        let ephemeral = self.ephemeral;
        let Some(name) = self.mode.channel.clone() else {
            let cipher = cipher.unwrap_or_else(|| Box::new(Plain));
            let destination =
                Destination::Plain { client: client.clone(), topic, ephemeral, cipher };
            return self.publish(client, destination, stream::empty().boxed_local(), output).await;
        };
        // Others' messages are not printed, so their past is not worth reading.
        let config = channel::Config::new(topic, name).look_back(Duration::ZERO);
        let config = config.time_to_live(self.ttl).report_acknowledgements(true);
        let channel = client.join(config, self.keys.keyring(cipher)?).map_err(mode::not_joined)?;
        let destination = Destination::Channel(channel.sender().clone());
        let acknowledgements = channel.filter_map(async |item| match item {
            channel::Item::Acknowledged(acknowledged) => Some(acknowledged),
            _ => None,
        });
        self.publish(client, destination, acknowledgements.boxed_local(), output).await
    }

    async fn publish(
        &self,
        client: &Client,
        destination: Destination,
        acknowledgements: Acknowledgements,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        mode::print_listeners(client, output).await?;
        if std::io::stdin().is_terminal() {
            output.remark("Type a message on each line, and Ctrl-D to end.");
        }
        let resumed =
            destination.resumed().into_iter().map(|queued| queued.follow(Source::EarlierRun));
        let mut publisher = Publisher::new(resumed, acknowledgements);
        let mut input = pin!(self.queue_lines(client, destination).fuse());
        loop {
            let has_more = poll_fn(|cx| publisher.poll_gather(cx, &mut input, output)).await;
            output.flush().await.context("cannot write to standard output")?;
            if !has_more {
                return publisher.finish();
            }
        }
    }

    /// Queues each line once there is room for it, until the input or the client ends.
    fn queue_lines(
        &self,
        client: &Client,
        destination: Destination,
    ) -> impl Stream<Item = std::io::Result<Reports>> {
        let (limit, carrier) = match &destination {
            Destination::Plain { .. } => (client.network().max_message_size(), "network relays"),
            Destination::Channel(sender) => (sender.max_content_len(), "channel carries"),
        };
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
                    "the line is {len} bytes, but this {carrier} at most {limit}"
                )),
                Some(Line::Payload(payload)) => {
                    let Sent { queued, is_open } = input.destination.send(payload.into()).await;
                    input.is_open = is_open;
                    queued
                }
            };
            input.count += 1;
            let reports = queued
                .follow(Source::Line { number: input.count, has_state: self.files.has_state() });
            Ok(Some((reports, input)))
        })
    }
}
