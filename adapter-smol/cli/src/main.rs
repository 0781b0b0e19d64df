//! The `waku` program. It uses the libraries' public API alone, one file a verb.

mod completions;
mod demo;
mod diagnosis;
mod explain;
mod files;
mod fixed_nodes;
mod flags;
mod history;
mod input;
mod items;
mod keys;
#[cfg(feature = "rln")]
mod membership;
mod mode;
mod names;
mod output;
mod peer_flags;
mod peers;
mod probe;
mod publish;
mod replay;
#[cfg(feature = "rln")]
mod rln_flags;
mod serve;
mod session;
mod sim;
mod subscribe;
mod trial;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::flags::BadUsage;
use crate::output::Output;

const FIRST_STEPS: &str = "\
Start with `waku demo`. Or, in three terminals:
  waku serve    # prints its address; call that $NODE
  waku subscribe --peer $NODE --topic /toychat/2/lobby/proto
  echo hello | waku publish --peer $NODE --topic /toychat/2/lobby/proto";

/// Publish, subscribe, serve and measure on Waku networks.
///
/// To a terminal it prints for people; to a pipe, one JSON object a line. Exit status: 0 done,
/// 1 the job failed, 2 bad usage.
#[derive(Parser)]
#[command(name = "waku", version, after_help = FIRST_STEPS)]
struct Program {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON lines, also to a terminal
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Log more to stderr; twice includes libp2p
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Verb {
    Demo(demo::Demo),
    Serve(serve::Serve),
    Publish(publish::Publish),
    Subscribe(subscribe::Subscribe),
    History(history::History),
    Peers(peers::Peers),
    Probe(probe::Probe),
    Sim(sim::Sim),
    Replay(replay::Replay),
    Explain(explain::Explain),
    Key(keys::Key),
    #[cfg(feature = "rln")]
    Membership(membership::Membership),
    Completions(completions::Completions),
}

impl Verb {
    async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Demo(verb) => verb.run(output).await,
            Self::Serve(verb) => verb.run(output).await,
            Self::Publish(verb) => verb.run(output).await,
            Self::Subscribe(verb) => verb.run(output).await,
            Self::History(verb) => verb.run(output).await,
            Self::Peers(verb) => verb.run(output).await,
            Self::Probe(verb) => verb.run(output).await,
            Self::Sim(verb) => verb.run(output).await,
            Self::Replay(verb) => verb.run(output).await,
            Self::Explain(verb) => verb.run(output).await,
            Self::Key(verb) => verb.run(output).await,
            #[cfg(feature = "rln")]
            Self::Membership(verb) => verb.run(output).await,
            Self::Completions(verb) => verb.run(),
        }
    }
}

fn main() -> ExitCode {
    let Program { verb, json, verbose } = Program::parse();
    log_to_stderr(verbose);
    let window = match &verb {
        Verb::Subscribe(verb) => verb.coalescing_window(),
        _ => Duration::ZERO,
    };
    let result = waku_adapter_smol::block_on_coalescing(window, verb.run(&mut Output::new(json)));
    let Err(error) = result.unwrap_or_else(|error| Err(error.into())) else {
        return ExitCode::SUCCESS;
    };
    let _nowhere_to_complain = writeln!(io::stderr(), "error: {}", with_causes(&error));
    ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
}

/// An error and its causes. One that an error has already quoted is not said again.
fn with_causes(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

fn log_to_stderr(verbose: u8) {
    let ours = if verbose > 0 { Level::DEBUG } else { Level::WARN };
    let others = (verbose > 1).then_some(Level::DEBUG);
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(verbose > 0);
    let targets = Targets::new().with_target("waku", ours).with_default(others);
    // The verbs tell of lost peers and warnings themselves, with advice on which flag would help.
    let no_repeats =
        filter_fn(|event| event.target() != "waku::status" || *event.level() != Level::WARN);
    tracing_subscriber::registry().with(format).with(no_repeats).with(targets).init();
}
