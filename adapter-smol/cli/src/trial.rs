//! Sends numbered messages from one client to another, and counts what arrives.

use std::cell::RefCell;
use std::fmt;
use std::future::pending;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use smol::Timer;
use smol::future::FutureExt;
use waku_adapter_smol::{
    Client, ContentTopic, Delivery, Item, Outcome, Outgoing, Received, StreamExt, Subscription,
};

use crate::flags::bad_usage;
use crate::output::{Output, millis};

/// How long to wait for duplicates after the last message has arrived.
const LINGER: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Plan {
    pub(crate) topic: ContentTopic,
    pub(crate) count: usize,
    pub(crate) interval: Duration,
    /// Payloads are padded to this length.
    pub(crate) size: usize,
    /// How long to wait for the subscription to go live, and again for what is missing after the
    /// last send.
    pub(crate) timeout: Duration,
}

pub(crate) struct Trial {
    plan: Plan,
    /// Each payload starts with this, to tell ours from others' on the same topic.
    prefix: String,
    tally: RefCell<Tally>,
    pub(crate) bar: ProgressBar,
}

#[derive(Default)]
struct Tally {
    /// Each message that has been queued, by its number.
    messages: Vec<SentMessage>,
    latencies: Vec<Duration>,
    /// The numbers of those that came from a Store.
    recovered: Vec<usize>,
    counts: Counts,
}

struct SentMessage {
    queued_at: Instant,
    has_arrived: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) sent: usize,
    pub(crate) delivered: usize,
    duplicates: usize,
    recovered: usize,
    gaps: usize,
    confirmed: usize,
    accepted: usize,
    failed: usize,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "summary")]
struct Summary {
    #[serde(flatten)]
    counts: Counts,
    lost: usize,
    ratio: f64,
    latency_p50_ms: Option<f64>,
    latency_p95_ms: Option<f64>,
    latency_max_ms: Option<f64>,
}

impl Trial {
    pub(crate) fn new(plan: Plan, output: &Output) -> Self {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} delivered, {msg}");
        let bar = if output.is_json() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(plan.count as u64)
        };
        bar.set_style(style.expect("the template is well formed"));
        let prefix = format!("{:08x}-", RandomState::new().hash_one(()) as u32);
        Self { plan, prefix, tally: RefCell::default(), bar }
    }

    pub(crate) fn counts(&self) -> Counts {
        self.tally.borrow().counts
    }

    /// The numbers of the messages that have come from a Store since the last call.
    pub(crate) fn take_recovered(&self) -> Vec<usize> {
        std::mem::take(&mut self.tally.borrow_mut().recovered)
    }

    /// Waits until `subscription` is live, sends everything, and waits for it to arrive.
    pub(crate) async fn run(
        &self,
        sender: &Client,
        subscription: Subscription,
    ) -> anyhow::Result<()> {
        let Plan { count, timeout, .. } = self.plan;
        let is_live = async { subscription.live().await.is_ok() };
        let too_late = async {
            Timer::after(timeout).await;
            false
        };
        ensure!(
            is_live.or(too_late).await,
            "no peer took the subscription within {timeout:?}: `waku peers` shows why"
        );

        let finish = async {
            self.until(|counts| counts.sent == count).await;
            let last_sent = Instant::now();
            let is_done = |counts: Counts| {
                counts.delivered == count
                    && counts.confirmed + counts.accepted + counts.failed == count
            };
            self.until(|counts| is_done(counts) || last_sent.elapsed() > timeout).await;
            Timer::after(LINGER).await;
            Ok(())
        };
        let result = self.send(sender).or(self.receive(subscription)).or(finish).await;
        self.bar.finish_and_clear();
        result
    }

    pub(crate) async fn until(&self, condition: impl Fn(Counts) -> bool) {
        while !condition(self.counts()) {
            Timer::after(POLL_INTERVAL).await;
        }
    }

    /// Prints the summary. Fails if a message was lost or doubled.
    pub(crate) async fn report(self, output: &mut Output) -> anyhow::Result<()> {
        let Tally { mut latencies, counts, .. } = self.tally.into_inner();
        latencies.sort();
        let percentile = |percent: usize| {
            latencies.get((latencies.len() * percent).div_ceil(100).checked_sub(1)?)
        };
        let lost = counts.sent - counts.delivered;
        let summary = Summary {
            counts,
            lost,
            ratio: counts.delivered as f64 / counts.sent as f64,
            latency_p50_ms: percentile(50).copied().map(millis),
            latency_p95_ms: percentile(95).copied().map(millis),
            latency_max_ms: percentile(100).copied().map(millis),
        };
        output.print(&summary).await.context("cannot write to standard output")?;
        ensure!(lost + counts.duplicates == 0, "{lost} lost and {} doubled", counts.duplicates);
        Ok(())
    }

    /// Sends the messages at their times, and counts their outcomes. It returns only if a message
    /// is refused.
    async fn send(&self, sender: &Client) -> anyhow::Result<()> {
        let Plan { ref topic, count, interval, size, .. } = self.plan;
        let start = Instant::now();
        let deliveries = stream::iter(0..count).then(async |number| {
            Timer::at(start + interval.mul_f64(number as f64)).await;
            let mut payload = format!("{}{number} ", self.prefix).into_bytes();
            payload.resize(size.max(payload.len()), b'.');
            let delivery = sender.send_when_room(Outgoing::new(topic.clone(), payload)).await;
            let mut tally = self.tally.borrow_mut();
            tally.messages.push(SentMessage { queued_at: Instant::now(), has_arrived: false });
            tally.counts.sent += 1;
            self.bar.set_message(format!("{} sent", tally.counts.sent));
            delivery.map_err(bad_usage)
        });
        let count_outcome = async |delivery: Delivery| {
            let outcome = delivery.await;
            let counts = &mut self.tally.borrow_mut().counts;
            match outcome {
                Outcome::Confirmed { .. } => counts.confirmed += 1,
                Outcome::Accepted { .. } => counts.accepted += 1,
                _ => counts.failed += 1,
            }
            Ok(())
        };
        deliveries.try_for_each_concurrent(None, count_outcome).await?;
        pending().await
    }

    async fn receive(&self, mut subscription: Subscription) -> anyhow::Result<()> {
        while let Some(item) = subscription.next().await {
            let mut tally = self.tally.borrow_mut();
            match item {
                Item::Message(received) => {
                    if let Some(number) = self.number_of(&received) {
                        tally.count_arrival(number, &received);
                    }
                }
                _ => tally.counts.gaps += 1,
            }
            self.bar.set_position(tally.counts.delivered as u64);
        }
        anyhow::bail!("the receiver has stopped")
    }

    fn number_of(&self, received: &Received) -> Option<usize> {
        let text = str::from_utf8(received.payload()).ok()?;
        let (number, _padding) = text.strip_prefix(&self.prefix)?.split_once(' ')?;
        number.parse().ok()
    }
}

impl Tally {
    fn count_arrival(&mut self, number: usize, received: &Received) {
        let Some(message) = self.messages.get_mut(number) else { return };
        if message.has_arrived {
            self.counts.duplicates += 1;
            return;
        }
        message.has_arrived = true;
        self.latencies.push(message.queued_at.elapsed());
        self.counts.delivered += 1;
        if received.is_recovered() {
            self.counts.recovered += 1;
            self.recovered.push(number);
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { sent, delivered, duplicates, recovered, gaps, confirmed, accepted, failed } =
            self.counts;
        let lost = self.lost;
        let percent = (self.ratio * 1000.0).floor() / 10.0;
        writeln!(
            f,
            "\nSent       {sent}: {confirmed} confirmed, {accepted} only accepted, {failed} failed"
        )?;
        writeln!(
            f,
            "Delivered  {delivered} ({percent} %): {recovered} from Store, {gaps} gaps reported"
        )?;
        write!(f, "Lost       {lost}\nDuplicates {duplicates}")?;
        if let (Some(median), Some(p95), Some(max)) =
            (self.latency_p50_ms, self.latency_p95_ms, self.latency_max_ms)
        {
            write!(
                f,
                "\nLatency    median {median:.1} ms, 95th percentile {p95:.1} ms, most {max:.1} ms"
            )?;
        }
        Ok(())
    }
}
