//! `waku probe`.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use smol::future::FutureExt;
use waku_adapter_smol::{Client, ContentTopic};

use crate::flags::{self, ClientFlags, bad_usage};
use crate::output::Output;
use crate::trial::{Plan, Trial};
use crate::{diagnosis, session};

/// Measure a network: send numbered messages from one client to another
#[derive(clap::Args)]
pub(crate) struct Probe {
    /// The content topic, which also picks the shard
    #[arg(long, value_name = "TOPIC", default_value = "/waku-probe/1/numbers/text")]
    topic: ContentTopic,
    /// How many messages
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = range(1, 10_000_000))]
    count: usize,
    /// How many a second
    #[arg(long, value_name = "N", default_value_t = 10.0, value_parser = rate)]
    rate: f64,
    /// The length of each payload
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = range(20, 1 << 20))]
    size: usize,
    /// How long to wait for a peer, and for messages after the last is sent
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = flags::duration)]
    wait: Duration,
    #[command(flatten)]
    client: ClientFlags,
}

impl Probe {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let Self { topic, count, rate, size, wait, client } = self;
        let topics = [topic.clone()];
        let interval = Duration::from_secs_f64(1.0 / rate);
        let trial = Trial::new(Plan { topic, count, interval, size, timeout: wait }, output);
        let with_sender = async |sender: &Client| {
            let with_receiver = async |receiver: &Client| {
                let subscription = receiver.subscribe(topics.clone()).map_err(bad_usage)?;
                diagnosis::log(receiver, &topics).or(trial.run(sender, subscription)).await
            };
            session::run(client.builder(&topics)?, with_receiver).await
        };
        session::run(client.builder(&topics)?, with_sender).await?;
        trial.report(output).await
    }
}

fn range(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or("write a number from 0.001 to 1000000, such as 10 or 0.5")
}
