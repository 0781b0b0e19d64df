//! `waku subscribe`.

use std::fmt;
use std::pin::pin;

use futures::future::{FusedFuture, LocalBoxFuture};
use futures::{FutureExt as _, Stream};
use serde::Serialize;
use smol::future::FutureExt;
use waku_adapter_smol::{
    Cipher, Client, ContentTopic, Decrypting, Health, Interest, Notification, Notifications, Plain,
    PubsubTopic, StreamExt, Timestamp, WaitError, channel,
};

use crate::files::FileFlags;
use crate::flags::{self, ClientFlags, bad_usage};
use crate::items::ItemLine;
use crate::keys::{self, KeyFlags, Use};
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
    #[arg(long, value_name = "WHEN", value_parser = flags::moment, conflicts_with = "channel")]
    since: Option<Timestamp>,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    mode: ModeFlags,
    #[command(flatten)]
    keys: KeyFlags,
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

/// Whichever comes first while the program waits.
enum Next {
    Item(Option<ItemLine>),
    Status(Status),
}

/// Completes when the subscription or the channel is live.
type Live = LocalBoxFuture<'static, Result<(), WaitError>>;

impl Subscribe {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let cipher =
            self.keys.cipher(if self.mode.channel.is_some() { Use::Both } else { Use::Open })?;
        let builder = self.mode.apply(self.client.builder(&self.topics)?);
        let inputs = self.keys.inputs().chain(self.client.inputs()).collect();
        let builder = self.files.apply(builder, inputs)?;
        let job = async |client: &Client| self.start(client, cipher, output).await;
        unless_reader_left(session::run_until_interrupted(builder, &self.topics, job).await)
    }

    fn interest(&self, client: &Client) -> anyhow::Result<Interest> {
        let shards: Vec<_> = client.network().pubsub_topics().collect();
        let interest = match (self.all_topics, &shards[..]) {
            (false, _) => Interest::new(self.topics.clone()),
            (true, [shard]) => Interest::everything_on(shard.clone()),
            (true, _) => return Err(bad_usage("--all-topics needs one --shard or --pubsub-topic")),
        };
        Ok(match self.since {
            Some(since) => interest.since(since),
            None => interest,
        })
    }

    async fn start(
        &self,
        client: &Client,
        cipher: Option<Box<dyn Cipher>>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let notifications = client.notifications();
        mode::print_listeners(client, output).await?;
        if let Some(name) = self.mode.channel.clone() {
            let [topic] = &self.topics[..] else {
                return Err(bad_usage("--channel needs exactly one --topic"));
            };
            let cipher = cipher.unwrap_or_else(|| Box::new(Plain));
            let channel = client
                .join(channel::Config::new(topic.clone(), name), cipher)
                .map_err(mode::not_joined)?;
            let live = Box::pin(channel.live());
            let mut lines = channel.map(|item| ItemLine::of_channel(topic, item));
            return self.print(notifications, live, &mut lines, output).await;
        }
        let subscription = client.subscribe(self.interest(client)?).map_err(bad_usage)?;
        let live = Box::pin(subscription.live());
        let Some(cipher) = cipher else {
            return self
                .print(notifications, live, &mut subscription.map(ItemLine::from), output)
                .await;
        };
        let mut lines = Decrypting::new(subscription, cipher).map(ItemLine::from);
        let printed = self.print(notifications, live, &mut lines, output).await;
        keys::warn_of_skipped(lines.get_ref());
        printed
    }

    async fn print(
        &self,
        mut notifications: Notifications,
        live: Live,
        lines: &mut (dyn Stream<Item = ItemLine> + Unpin),
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let mut live = pin!(live.fuse());
        loop {
            let subscribed = async {
                if live.is_terminated() || live.as_mut().await.is_err() {
                    std::future::pending().await
                }
                Next::Status(Status::Subscribed)
            };
            let health = next_health(&mut notifications).map(Next::Status);
            match subscribed.or(health).or(lines.next().map(Next::Item)).await {
                Next::Status(status) => output.push(&status),
                Next::Item(Some(item)) => output.push(&item),
                Next::Item(None) => return Ok(()),
            }
            // Items that are ready are printed together. With --state they are not, because asking
            // for an item acknowledges the last one, which must have been printed by then.
            while !self.files.has_state()
                && !output.is_full()
                && let Some(Some(item)) = lines.next().now_or_never()
            {
                output.push(&item);
            }
            output.flush().await?;
        }
    }
}

/// Waits for the next change of health. If the client ends first, it waits for ever.
async fn next_health(notifications: &mut Notifications) -> Status {
    while let Some(notification) = notifications.next().await {
        if let Notification::Health(topic, health) = notification {
            return Status::health(&topic, health);
        }
    }
    std::future::pending().await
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
