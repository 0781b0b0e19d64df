//! `waku history`.

use std::future::ready;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::ensure;
use futures::{FutureExt as _, Stream, stream};
use smol::future::FutureExt;
use waku_adapter_smol::channel::{self, ChannelId, GapCause};
use waku_adapter_smol::{Cipher, Client, ContentTopic, Decrypting, Query, StreamExt, Timestamp};

use crate::flags::{self, ClientFlags, bad_usage};
use crate::items::ItemLine;
use crate::keys::{self, KeyFlags, Use};
use crate::names::warn_of_invisible_edge;
use crate::output::{Output, unless_reader_left};
use crate::{diagnosis, fixed_nodes, mode, session};

const INCOMPLETE: &str =
    "part of the history could not be read: `waku peers` shows who offers Store";

/// Print stored messages
#[derive(clap::Args)]
pub(crate) struct History {
    /// A content topic, such as /toychat/2/lobby/proto; repeat it for more
    #[arg(long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<ContentTopic>,
    /// The start: 90s, 2h, or an RFC 3339 time
    #[arg(long, value_name = "WHEN", default_value = "48h", value_parser = flags::moment)]
    since: Timestamp,
    /// The end [default: now]
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    until: Option<Timestamp>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print the newest first
    #[arg(long)]
    newest_first: bool,
    /// Read this SDS channel on the topic, in causal order, without taking part in it
    #[arg(long, value_name = "NAME", conflicts_with = "newest_first")]
    channel: Option<ChannelId>,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    client: ClientFlags,
}

impl History {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let cipher = self.keys.cipher(Use::Open)?;
        let job = async |client: &Client| {
            let fetch = async {
                let result = self.fetch(client, cipher, output).await;
                // A query ends as soon as no Store is left to try, before the reason has been
                // logged.
                if result.is_err() {
                    fixed_nodes::explain(&client.peers())?;
                }
                result
            };
            diagnosis::log(client, &self.topics).or(fetch).await
        };
        unless_reader_left(session::run(self.client.builder(&self.topics)?, job).await)
    }

    async fn fetch(
        &self,
        client: &Client,
        cipher: Option<Box<dyn Cipher>>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        if let Some(name) = self.channel.clone() {
            return self.fetch_channel(client, name, cipher, output).await;
        }
        let mut query =
            Query::new(self.topics.clone()).since(self.since).newest_first(self.newest_first);
        if let Some(until) = self.until {
            query = query.until(until);
        }
        if let Some(limit) = self.limit {
            query = query.limit(limit);
        }
        let history = client.history(query).map_err(bad_usage)?;
        let Some(cipher) = cipher else {
            if print(&mut history.map(ItemLine::from), output).await? == 0 {
                self.explain_emptiness(client, output);
            }
            return Ok(());
        };
        let mut lines = Decrypting::new(history, cipher).map(ItemLine::from);
        let printed = print(&mut lines, output).await;
        keys::warn_of_skipped(lines.get_ref().skipped());
        // If messages were found and skipped, the key has been named as the cause.
        if printed? == 0 && lines.get_ref().skipped() == 0 {
            self.explain_emptiness(client, output);
        }
        Ok(())
    }

    /// Joins the channel only to listen, and prints its items until it has caught up.
    async fn fetch_channel(
        &self,
        client: &Client,
        name: ChannelId,
        cipher: Option<Box<dyn Cipher>>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        if self.until.is_some_and(|until| until < self.since) {
            return Err(bad_usage("--until is before --since, which by default is 48h ago"));
        }
        warn_of_invisible_edge("--channel", name.as_str());
        let config = mode::channel_config(&self.topics, name)?.since(self.since).listen_only(true);
        let mut channel =
            client.join(config, self.keys.keyring(cipher)?).map_err(mode::not_joined)?;
        let mut caught_up = pin!(channel.caught_up());
        let mut end = None;
        let items = stream::poll_fn(|cx| {
            // This is asked first. Otherwise the last items could arrive between the two questions.
            if end.is_none()
                && let Poll::Ready(result) = caught_up.as_mut().poll(cx)
            {
                end = Some(result);
            }
            match channel.poll_next_unpin(cx) {
                Poll::Pending if end.is_some() => Poll::Ready(None),
                item => item,
            }
        });
        let mut messages_left = self.limit.unwrap_or(u64::MAX);
        let wanted = items.filter(|item| ready(self.is_wanted(item))).take_while(|item| {
            let has_room = messages_left > 0;
            if let channel::Item::Message(_) = item {
                messages_left = messages_left.saturating_sub(1);
            }
            ready(has_room)
        });
        let mut lines = wanted.map(|item| ItemLine::of_channel(&self.topics[0], item));
        let printed = print(&mut lines, output).await;
        let skipped = channel.stats().undecryptable;
        keys::warn_of_skipped(skipped);
        let count = printed?;
        ensure!(end.is_none_or(|result| result.is_ok()), INCOMPLETE);
        if count == 0 && skipped == 0 {
            self.explain_emptiness(client, output);
        }
        Ok(())
    }

    /// Whether an item of a channel lies in the range that was asked for.
    fn is_wanted(&self, item: &channel::Item) -> bool {
        match item {
            channel::Item::Message(message) => message.clock().is_some_and(|clock| {
                let written = Timestamp::default() + Duration::from_millis(clock);
                self.until.is_none_or(|until| written <= until)
            }),
            channel::Item::Gap(gap) => gap.cause != GapCause::BeforeStart,
            _ => true,
        }
    }

    fn explain_emptiness(&self, client: &Client, output: &Output) {
        let network = client.network();
        let peers = client.peers();
        match peers
            .iter()
            .find_map(|peer| diagnosis::guess_wrong_shard_count(&network, &self.topics, peer))
        {
            Some(cause) => tracing::warn!("there are no messages, perhaps since {cause}"),
            None => {
                output.remark("No messages. Is --topic right, and does --since reach far enough?")
            }
        }
    }
}

/// Prints all of `lines`, and returns how many there were. Fails at the end if any was a gap.
async fn print(
    lines: &mut (dyn Stream<Item = ItemLine> + Unpin),
    output: &mut Output,
) -> anyhow::Result<u64> {
    let mut is_whole = true;
    let mut count = 0;
    loop {
        if output.is_full() {
            output.flush().await?;
        }
        // Lines that are ready are printed together, and all are printed before any wait.
        let next = match lines.next().now_or_never() {
            Some(next) => next,
            None => {
                output.flush().await?;
                lines.next().await
            }
        };
        let Some(line) = next else { break };
        match &line {
            // What is under another key was not meant for this reader, as without a channel.
            ItemLine::ChannelGap(_, gap) if gap.cause == GapCause::OtherKey => {}
            ItemLine::Gap(_) | ItemLine::ChannelGap(..) | ItemLine::Lost(_) => is_whole = false,
            _ => {}
        }
        count += 1;
        output.push(&line);
    }
    output.flush().await?;
    ensure!(is_whole, INCOMPLETE);
    Ok(count)
}
