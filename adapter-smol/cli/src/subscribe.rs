//! `waku subscribe`.

use std::fmt;
use std::time::Duration;

use anyhow::ensure;
use futures::future::LocalBoxFuture;
use futures::{FutureExt as _, Stream, TryFutureExt};
use serde::Serialize;
use smol::future::FutureExt;
use waku_adapter_smol::{
    Cipher, Client, ContentTopic, Decrypting, Health, Interest, Notification, Notifications,
    PubsubTopic, StreamExt, Timestamp, WaitError,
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
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    since: Option<Timestamp>,
    /// Fetch what was missed and exit, all within this time, such as 25s
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    once: Option<Duration>,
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
    CaughtUp,
    Synced {
        finished: bool,
    },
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

/// Gives a status when the time has come to print it.
type Wait = LocalBoxFuture<'static, Result<Status, WaitError>>;

/// What is told once, when the subscription or the channel has got that far.
struct Milestones {
    live: Wait,
    /// The end of the past or of the short sync, if either was asked for.
    caught_up: Option<Wait>,
}

impl Milestones {
    fn new(
        live: impl Future<Output = Result<(), WaitError>> + 'static,
        caught_up: Option<impl Future<Output = Result<(), WaitError>> + 'static>,
    ) -> Self {
        Self {
            live: Box::pin(live.map_ok(|()| Status::Subscribed)),
            caught_up: caught_up.map(|it| Box::pin(it.map_ok(|()| Status::CaughtUp)) as Wait),
        }
    }

    /// Begins the short sync if there is a `limit`. Its end takes the place of the end of the past.
    fn with_short_sync(self, client: &Client, limit: Option<Duration>) -> Self {
        let Some(limit) = limit else { return self };
        let synced = client.short_sync(limit).map(|result| match result {
            Ok(report) => Ok(Status::Synced { finished: report.is_finished() }),
            Err(WaitError::TimedOut) => Ok(Status::Synced { finished: false }),
            Err(error) => Err(error),
        });
        Self { caught_up: Some(Box::pin(synced)), ..self }
    }
}

impl Subscribe {
    /// How long a message of a dense stream may wait, so that one wake-up serves several. A relay
    /// never waits, since others get their messages through it.
    pub(crate) fn coalescing_window(&self) -> Duration {
        if self.mode.relay { Duration::ZERO } else { Duration::from_millis(5) }
    }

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
            let mut config =
                mode::channel_config(&self.topics, name)?.report_acknowledgements(true);
            if let Some(since) = self.since {
                config = config.since(since);
            }
            let channel =
                client.join(config, self.keys.keyring(cipher)?).map_err(mode::not_joined)?;
            let milestones = Milestones::new(channel.live(), Some(channel.caught_up()))
                .with_short_sync(client, self.once);
            let mut lines = channel.map(|item| ItemLine::of_channel(&self.topics[0], item));
            let printed = self.print(notifications, milestones, &mut lines, output).await;
            keys::warn_of_skipped(lines.get_ref().stats().undecryptable);
            return printed;
        }
        let subscription = client.subscribe(self.interest(client)?).map_err(bad_usage)?;
        let caught_up = self.since.map(|_| subscription.caught_up());
        let milestones =
            Milestones::new(subscription.live(), caught_up).with_short_sync(client, self.once);
        let Some(cipher) = cipher else {
            return self
                .print(notifications, milestones, &mut subscription.map(ItemLine::from), output)
                .await;
        };
        let mut lines = Decrypting::new(subscription, cipher).map(ItemLine::from);
        let printed = self.print(notifications, milestones, &mut lines, output).await;
        keys::warn_of_skipped(lines.get_ref().skipped());
        printed
    }

    async fn print(
        &self,
        mut notifications: Notifications,
        milestones: Milestones,
        lines: &mut (dyn Stream<Item = ItemLine> + Unpin),
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let mut live = Some(milestones.live);
        let mut caught_up = milestones.caught_up;
        let mut owed_status = None;
        loop {
            let subscribed = reached(&mut live).map(Next::Status);
            let health = next_health(&mut notifications).map(Next::Status);
            let item = lines.next().map(Next::Item);
            // This comes last, so that it is printed after the items that it stands for.
            let caught_up = async {
                if owed_status.is_none() {
                    owed_status = Some(reached(&mut caught_up).await);
                    // The last items may have arrived since they were asked for, so ask again.
                    smol::future::yield_now().await;
                }
                Next::Status(owed_status.take().expect("it was set above"))
            };
            match subscribed.or(health).or(item).or(caught_up).await {
                Next::Status(status @ Status::Synced { finished }) => {
                    output.push(&status);
                    output.flush().await?;
                    ensure!(finished, "the sync has not finished within the time of --once");
                    return Ok(());
                }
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

/// Gives the status of `wait` once, if that succeeds. Otherwise it waits for ever.
async fn reached(wait: &mut Option<Wait>) -> Status {
    if let Some(future) = wait {
        let result = future.await;
        *wait = None;
        if let Ok(status) = result {
            return status;
        }
    }
    std::future::pending().await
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
            Self::CaughtUp => write!(f, "That was all from before."),
            Self::Synced { finished: true } => write!(f, "That was all."),
            Self::Synced { finished: false } => write!(f, "There may be more."),
            Self::Health { pubsub_topic, health, .. } => {
                write!(f, "{} is {health}", Escaped(pubsub_topic))
            }
        }
    }
}
