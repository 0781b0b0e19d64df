//! Runs a verb's job beside its client, on one thread.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use async_signal::{Signal, Signals};
use futures::stream::{self, Stream};
use smol::future::{FutureExt, zip};
use waku_adapter_smol::{Builder, Client, ContentTopic, Smol, StreamExt};

use crate::diagnosis;
use crate::flags::not_started;

/// How long sends that are under way get once the user has asked to stop.
const GRACE: Duration = Duration::from_secs(2);

/// GNU `timeout` signals a process and then its group, so signals this close together are one.
const SAME_INTERRUPT: Duration = Duration::from_millis(500);

/// Does `job`, then shuts the client down. If the client failed, that is the error.
pub(crate) async fn run<T>(
    builder: Builder<Smol>,
    job: impl AsyncFnOnce(&Client) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (client, driver) = builder.build().map_err(not_started)?;
    let work = async {
        let result = job(&client).await;
        client.shutdown(Duration::ZERO).await?;
        result
    };
    let (result, _reported_by_the_shutdown) = zip(work, driver).await;
    result
}

/// As [`run`], and logs the client's problems with its peers. An interrupt shuts the client down,
/// which ends its streams and so the job. A second interrupt does not wait for that.
pub(crate) async fn run_until_interrupted(
    builder: Builder<Smol>,
    topics: &[ContentTopic],
    job: impl AsyncFnOnce(&Client) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut interrupts = interrupts()?;
    run(builder, async |client| {
        let stop = async {
            interrupts.next().await;
            let first = Instant::now();
            let second = async {
                while interrupts.next().await.is_some() && first.elapsed() < SAME_INTERRUPT {}
            };
            let shut_down = async {
                let _reported_by_run = client.shutdown(GRACE).await;
                pending().await
            };
            second.or(shut_down).await;
            Err(anyhow!("interrupted twice"))
        };
        diagnosis::log(client, topics).or(job(client)).or(stop).await
    })
    .await
}

/// A stream with an item for each SIGINT or SIGTERM.
pub(crate) fn interrupts() -> anyhow::Result<impl Stream + Unpin> {
    let wanted: &[_] = if cfg!(unix) { &[Signal::Int, Signal::Term] } else { &[Signal::Int] };
    let signals = Signals::new(wanted).context("cannot watch for signals")?;
    // Each poll of `Signals` is a system call. In a set, it is polled only when it has woken.
    Ok(stream::select_all([signals]))
}
