//! `waku history`.

use anyhow::ensure;
use futures::FutureExt as _;
use smol::future::FutureExt;
use waku_adapter_smol::{Client, ContentTopic, Item, Query, StreamExt, Timestamp};

use crate::flags::{self, ClientFlags, bad_usage};
use crate::items::ItemLine;
use crate::output::{Output, unless_reader_left};
use crate::session;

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
    #[command(flatten)]
    client: ClientFlags,
}

impl History {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let job = async |client: &Client| {
            self.print(client, output).or(session::log_troubles(client.notifications())).await
        };
        unless_reader_left(session::run(self.client.builder(&self.topics)?, job).await)
    }

    async fn print(&self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        let query =
            Query::new(self.topics.clone()).since(self.since).newest_first(self.newest_first);
        let query = self.until.into_iter().fold(query, Query::until);
        let query = self.limit.into_iter().fold(query, Query::limit);
        let mut history = client.history(query).map_err(bad_usage)?;
        let mut is_whole = true;
        loop {
            let at_hand = if output.is_full() { None } else { history.next().now_or_never() };
            if at_hand.as_ref().is_none_or(Option::is_none) {
                output.flush().await?;
            }
            let next = if let Some(next) = at_hand { next } else { history.next().await };
            let Some(item) = next else { break };
            is_whole &= !matches!(item, Item::Gap(_));
            output.push(&ItemLine(&item));
        }
        ensure!(is_whole, "part of the history could not be read");
        Ok(())
    }
}
