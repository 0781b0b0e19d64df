//! `waku subscribe`.

use std::fmt;
use std::pin::pin;

use futures::FutureExt as _;
use futures::future::FusedFuture;
use serde::Serialize;
use smol::future::FutureExt;
use waku_adapter_smol::{
    Client, ContentTopic, Health, Interest, Item, Notification, PubsubTopic, StreamExt, Timestamp,
};

use crate::flags::{self, ClientFlags, FileFlags, bad_usage};
use crate::items::ItemLine;
use crate::mode::{self, ModeFlags};
use crate::output::{Escaped, Output, unless_reader_left};
use crate::session;

/// Print messages as they arrive, until stopped
#[derive(clap::Args)]
pub(crate) struct Subscribe {
    /// A content topic, such as /toychat/2/lobby/proto; repeat it for more
    #[arg(long = "topic", value_name = "TOPIC", required_unless_present = "all_topics")]
    topics: Vec<ContentTopic>,
    /// With --relay: every message on the one --shard or --pubsub-topic
    #[arg(long, requires = "relay", conflicts_with = "topics")]
    all_topics: bool,
    /// Start in the past: 90s, 2h, or an RFC 3339 time. A position in --state comes first
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    since: Option<Timestamp>,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    mode: ModeFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Status {
    Subscribed,
    Health {
        pubsub_topic: String,
        level: String,
        missing: std::collections::BTreeMap<String, usize>,
        #[serde(skip)]
        health: Health,
    },
}

enum Next {
    Item(Option<Item>),
    Status(Status),
}

impl Subscribe {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let builder = self.files.apply(self.mode.apply(self.client.builder(&self.topics)?))?;
        let job = async |client: &Client| self.print(client, output).await;
        unless_reader_left(session::run_until_interrupted(builder, job).await)
    }

    fn interest(&self, client: &Client) -> anyhow::Result<Interest> {
        let shards: Vec<_> = client.network().pubsub_topics().collect();
        let interest = match (self.all_topics, &shards[..]) {
            (false, _) => Interest::new(self.topics.clone()),
            (true, [shard]) => Interest::everything_on(shard.clone()),
            (true, _) => return Err(bad_usage("--all-topics needs one --shard or --pubsub-topic")),
        };
        Ok(self.since.into_iter().fold(interest, Interest::since))
    }

    async fn print(&self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        let mut notifications = client.notifications();
        let mut subscription = client.subscribe(self.interest(client)?).map_err(bad_usage)?;
        mode::print_listeners(client, output).await?;
        let mut live = pin!(subscription.live().fuse());
        loop {
            let subscribed = async {
                if live.is_terminated() || live.as_mut().await.is_err() {
                    std::future::pending().await
                }
                Next::Status(Status::Subscribed)
            };
            let health = async {
                loop {
                    match notifications.next().await {
                        Some(Notification::Health(topic, health)) => {
                            return Next::Status(Status::health(&topic, health));
                        }
                        Some(_) => {}
                        None => std::future::pending().await,
                    }
                }
            };
            match subscribed.or(health).or(subscription.next().map(Next::Item)).await {
                Next::Status(status) => output.push(&status),
                Next::Item(Some(item)) => output.push(&ItemLine(&item)),
                Next::Item(None) => return Ok(()),
            }
            // Asking for an item acknowledges the last, which with state must have been printed.
            while !self.files.has_state()
                && !output.is_full()
                && let Some(Some(item)) = subscription.next().now_or_never()
            {
                output.push(&ItemLine(&item));
            }
            output.flush().await?;
        }
    }
}

impl Status {
    fn health(topic: &PubsubTopic, health: Health) -> Self {
        let missing =
            health.missing().map(|(service, peers)| (service.to_string().to_lowercase(), peers));
        Self::Health {
            pubsub_topic: topic.to_string(),
            level: health.level().to_string().replace(' ', "_"),
            missing: missing.collect(),
            health,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subscribed => write!(f, "Subscribed. Press Ctrl-C to stop."),
            Self::Health { pubsub_topic, health, .. } => {
                write!(f, "{} is {health}", Escaped(pubsub_topic))
            }
        }
    }
}
