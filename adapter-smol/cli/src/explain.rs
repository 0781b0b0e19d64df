//! `waku explain`.

mod sources;

use std::fmt::{self, Display};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use waku_sim::explain::{Explanation, Overview, Step, Subject};
use waku_sim::machine::channel::MessageId;
use waku_sim::machine::proto::MessageHash;

use crate::files::{Input, refuse_to_replace};
use crate::output::{Escaped, Output, unless_reader_left};

/// Tell the life of one message in a recording, or list the slowest and the failed ones
#[derive(clap::Args)]
pub(crate) struct Explain {
    /// What --record has written, or a --record-dir or files in it; several are joined
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The message with this hash
    #[arg(long, value_name = "HASH", value_parser = hash)]
    hash: Option<MessageHash>,
    /// The message of a channel with this id
    #[arg(long, value_name = "ID", conflicts_with = "hash")]
    id: Option<MessageId>,
    /// How many slow messages are listed, and how many failed ones
    #[arg(long, value_name = "N", default_value_t = 10, conflicts_with_all = ["hash", "id"])]
    limit: usize,
    /// Draw what all the recorded clients saw
    #[arg(long, value_name = "FILE.svg")]
    timeline: Option<PathBuf>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line<'a> {
    Step {
        at_s: f64,
        what: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        peer: Option<String>,
        kind: &'static str,
        client: &'a str,
    },
    /// One message of the list.
    Message(Verdict<'a>),
    /// The last line for one message.
    Summary(Verdict<'a>),
    /// The last line of the list.
    #[serde(rename = "summary")]
    Totals { messages: usize, failed: usize },
}

/// How a message ended, and why.
#[derive(Serialize)]
struct Verdict<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    at_s: f64,
    took_s: f64,
    outcome: String,
    cause: &'a str,
    peers: Vec<String>,
    #[serde(skip)]
    explanation: &'a Explanation,
}

impl Explain {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let sources = sources::list(&self.files)?;
        let recordings = sources::open(&sources)?;
        let unusable = || match &self.files[..] {
            [file] => format!("cannot explain {file:?}"),
            files => format!("cannot explain {files:?}"),
        };
        if let Some(path) = &self.timeline {
            let inputs = sources.iter().flat_map(|it| Input::of("a recording", Some(&it.path)));
            refuse_to_replace("--timeline", path, &inputs.collect::<Vec<_>>())?;
            let svg = recordings.timeline().with_context(unusable)?.to_svg();
            fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))?;
        }
        match self.hash.map(Subject::from).or(self.id.clone().map(Subject::from)) {
            Some(subject) => {
                push_life(output, &recordings.explain(subject).with_context(unusable)?)
            }
            None => push_list(output, &recordings.overview(self.limit).with_context(unusable)?),
        }
        unless_reader_left(output.flush().await.map_err(Into::into))
    }
}

fn push_life(output: &mut Output, explanation: &Explanation) {
    // For a person, the summary shows the steps as a table.
    if output.is_json() {
        for step in explanation.steps() {
            output.push(&Line::step(step));
        }
    }
    output.push(&Line::Summary(Verdict::of(explanation)));
}

fn push_list(output: &mut Output, overview: &Overview) {
    for explanation in overview.slowest.iter().chain(&overview.failed) {
        output.push(&Line::Message(Verdict::of(explanation)));
    }
    output.push(&Line::Totals { messages: overview.message_count, failed: overview.failed_count });
}

impl<'a> Line<'a> {
    fn step(step: &'a Step) -> Self {
        Self::Step {
            at_s: seconds(step.at()),
            what: step.what(),
            peer: step.peer().map(|peer| peer.to_string()),
            kind: step.kind(),
            client: step.client(),
        }
    }
}

impl<'a> Verdict<'a> {
    fn of(explanation: &'a Explanation) -> Self {
        Self {
            hash: explanation.hash().map(|hash| hash.to_string()),
            id: explanation.id().map(MessageId::as_str),
            at_s: seconds(explanation.began()),
            took_s: seconds(explanation.took()),
            outcome: explanation.ending().to_string(),
            cause: explanation.cause(),
            peers: explanation.peers().iter().map(ToString::to_string).collect(),
            explanation,
        }
    }
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step { at_s, what, .. } => write!(f, "{at_s:9.3} s  {what}"),
            Self::Summary(verdict) => write!(f, "{}", verdict.explanation),
            Self::Message(Verdict { hash, id, at_s, took_s, outcome, cause, .. }) => {
                write!(f, "{outcome} after {took_s:.3} s, from {at_s:.3} s: ")?;
                match (id, hash) {
                    (Some(id), _) => write!(f, "--id {}", Escaped(id))?,
                    (None, Some(hash)) => write!(f, "--hash {hash}")?,
                    (None, None) => write!(f, "it never left, and so has no hash")?,
                }
                write!(f, "\n  {cause}")
            }
            Self::Totals { messages, failed } => {
                write!(f, "{messages} messages, of which {failed} failed or were lost")
            }
        }
    }
}

/// Seconds to a millionth.
fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

fn hash(text: &str) -> Result<MessageHash, &'static str> {
    text.parse().map_err(|_| "a hash is 64 hex digits, as in the lines of publish and subscribe")
}
