//! A subscriber that costs as little memory and CPU as the library allows, to start your own from.
//!
//! It prints a JSON object on a line for each message and gap, and has all of the client's
//! reliability. Four things make it lean:
//!
//! - Without the default features it has no database, WebSocket or TLS.
//! - The driver and the application run on one thread.
//! - While traffic is dense, that thread wakes only once in each [`COALESCING_WINDOW`].
//! - Items that have arrived together are printed with one write.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! cargo run --release -p waku-adapter-smol --no-default-features --example lean_subscriber -- \
//!     --peer $NODE --cluster 66 --shards 8 --topic /toychat/2/lobby/proto
//! ```

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use smol::future::{FutureExt, poll_once, zip};
use waku_adapter_smol::{
    Client, ContentTopic, Item, Network, Notification, PeerAddress, StreamExt, block_on_coalescing,
};

/// In a dense stream, a message may wait this long so that one wake-up serves several.
const COALESCING_WINDOW: Duration = Duration::from_millis(5);
/// No further item joins a batch of this many bytes, so that most batches fit into [`PIPE_BUF`].
const FULL_BATCH: usize = 3072;
/// On Linux, a pipe that has any room takes this many bytes without blocking.
const PIPE_BUF: usize = 4096;
const USAGE: &str = "give --peer MULTIADDR... --cluster N --shards N --topic TOPIC...";

pub(crate) struct Options {
    pub(crate) network: Network,
    pub(crate) peers: Vec<PeerAddress>,
    pub(crate) topics: Vec<ContentTopic>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line<'a> {
    Message {
        topic: &'a str,
        hash: String,
        recovered: bool,
        #[serde(flatten)]
        payload: Payload<'a>,
    },
    /// Messages of this topic may be missing.
    Gap { topic: &'a str, start_unix_ns: i64, end_unix_ns: i64, reason: String },
}

#[derive(Serialize)]
enum Payload<'a> {
    #[serde(rename = "payload")]
    Text(&'a str),
    #[serde(rename = "payload_base64")]
    Base64(String),
}

fn main() -> ExitCode {
    let result = parse_options(std::env::args().skip(1))
        .and_then(|options| block_on_coalescing(COALESCING_WINDOW, run(options, write_to_stdout))?);
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Gives `output` one batch of lines after another, until that fails.
pub(crate) async fn run(
    options: Options,
    output: impl AsyncFnMut(Vec<u8>) -> io::Result<()>,
) -> Result<(), Box<dyn Error>> {
    let (client, driver) = Client::builder(options.network).peers(options.peers).build()?;
    let application = async {
        let result = print_items(&client, options.topics, output).or(print_problems(&client)).await;
        // This frees our place at the nodes.
        client.shutdown(Duration::ZERO).await?;
        result
    };
    let (_reported_by_the_shutdown, result) = zip(driver, application).await;
    result
}

async fn print_items(
    client: &Client,
    topics: Vec<ContentTopic>,
    mut output: impl AsyncFnMut(Vec<u8>) -> io::Result<()>,
) -> Result<(), Box<dyn Error>> {
    let mut subscription = client.subscribe(topics)?;
    subscription.live().await?;
    output(b"{\"event\":\"subscribed\"}\n".into()).await?;
    while let Some(item) = subscription.next().await {
        let mut batch = Vec::with_capacity(PIPE_BUF);
        add_line(&mut batch, &item)?;
        while batch.len() < FULL_BATCH
            && let Some(Some(item)) = poll_once(subscription.next()).await
        {
            add_line(&mut batch, &item)?;
        }
        output(batch).await?;
    }
    Ok(())
}

fn add_line(batch: &mut Vec<u8>, item: &Item) -> serde_json::Result<()> {
    let line = match item {
        Item::Message(received) => Line::Message {
            topic: received.content_topic().as_str(),
            hash: received.hash().to_string(),
            recovered: received.is_recovered(),
            payload: match str::from_utf8(received.payload()) {
                Ok(text) => Payload::Text(text),
                Err(_) => Payload::Base64(BASE64_STANDARD.encode(received.payload())),
            },
        },
        Item::Gap(gap) => Line::Gap {
            topic: gap.content_topic.as_str(),
            start_unix_ns: gap.start.as_nanos(),
            end_unix_ns: gap.end.as_nanos(),
            reason: gap.cause.to_string(),
        },
        _ => return Ok(()),
    };
    serde_json::to_writer(&mut *batch, &line)?;
    batch.push(b'\n');
    Ok(())
}

/// This thread also answers the nodes and must never block, so a write that might goes to another.
async fn write_to_stdout(batch: Vec<u8>) -> io::Result<()> {
    if batch.len() <= PIPE_BUF && is_stdout_writable() {
        return io::stdout().write_all(&batch);
    }
    smol::unblock(move || io::stdout().write_all(&batch)).await
}

#[cfg(target_os = "linux")]
fn is_stdout_writable() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let no_wait = Timespec::default();
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::OUT)], Some(&no_wait)) == Ok(1)
}

#[cfg(not(target_os = "linux"))]
fn is_stdout_writable() -> bool {
    false
}

/// Tells on stderr why nothing may be arriving.
async fn print_problems(client: &Client) -> Result<(), Box<dyn Error>> {
    let mut notifications = client.notifications();
    while let Some(notification) = notifications.next().await {
        match notification {
            Notification::PeerLost(peer, failure) => eprintln!("cannot use {peer}: {failure}"),
            Notification::Warning(warning) => eprintln!("warning: {warning}"),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn parse_options(
    mut words: impl Iterator<Item = String>,
) -> Result<Options, Box<dyn Error>> {
    let (mut peers, mut topics) = (Vec::new(), Vec::new());
    let (mut cluster, mut shards) = (None, None);
    while let Some(flag) = words.next() {
        match flag.as_str() {
            "--peer" => peers.push(parse_value(&flag, words.next())?),
            "--topic" => topics.push(parse_value(&flag, words.next())?),
            "--cluster" => cluster = Some(parse_value(&flag, words.next())?),
            "--shards" => shards = Some(parse_value(&flag, words.next())?),
            _ => return Err(format!("{flag:?} is no flag: {USAGE}").into()),
        }
    }
    match (cluster, shards) {
        (Some(cluster), Some(shards)) if !peers.is_empty() && !topics.is_empty() => {
            Ok(Options { network: Network::cluster(cluster, shards), peers, topics })
        }
        _ => Err(format!("a flag is missing: {USAGE}").into()),
    }
}

fn parse_value<T: FromStr<Err: Display>>(flag: &str, value: Option<String>) -> Result<T, String> {
    let value = value.ok_or_else(|| format!("{flag} needs a value"))?;
    value.parse().map_err(|error| format!("{flag} cannot be {value:?}: {error}"))
}
