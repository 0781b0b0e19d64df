//! What the tests share.

#![allow(missing_debug_implementations, reason = "it is not published")]

pub mod certificate;
pub mod chain;
pub mod dns;
pub mod nwaku;
pub mod proxy;
pub mod real;
mod rig;
pub mod state;
pub mod vectors;

use std::fs::File;
use std::io::Write;

pub use rig::{Rig, frame, unframe};

/// Under `.ci/run`, the file that lists the tests which could not run.
const SKIP_LOG: &str = "WAKU_SKIP_LOG";

/// Reports that the running test checked nothing. Under `.ci/run` that fails the test, unless it
/// needs nwaku.
pub fn skip(why: &str) {
    if why == nwaku::NO_BINARY {
        return skip_for_outside_material(why);
    }
    assert!(std::env::var_os(SKIP_LOG).is_none(), "no test may be skipped in CI: {why}");
    report_skip(why);
}

/// As [`skip`], for want of something that is not part of the project and that CI cannot install.
/// `.ci/run` lists these at its end.
pub fn skip_for_outside_material(why: &str) {
    let line = report_skip(why);
    if let Some(path) = std::env::var_os(SKIP_LOG) {
        let mut log = File::options().create(true).append(true).open(path).expect("the log opens");
        log.write_all(line.as_bytes()).expect("the log is written");
    }
}

/// Writes past the harness's capture of a test's output, and returns the line.
fn report_skip(why: &str) -> String {
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("test"));
    std::io::stderr().write_all(line.as_bytes()).expect("stderr is open");
    line
}

/// The manual's examples must compile, and those that need no outside node must run.
#[cfg(doctest)]
#[doc = include_str!("../../docs/primer.md")]
struct Primer;

#[cfg(doctest)]
#[doc = include_str!("../../docs/first-program.md")]
struct FirstProgram;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes/crash.md")]
struct Crash;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes/request-reply.md")]
struct RequestReply;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes/messenger.md")]
struct Messenger;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes/production.md")]
struct Production;

#[cfg(doctest)]
#[doc = include_str!("../../docs/channels.md")]
struct Channels;

#[cfg(doctest)]
#[doc = include_str!("../../docs/discovery.md")]
struct Discovery;

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../../docs/monitoring.md")]
struct Monitoring;

#[cfg(doctest)]
#[doc = include_str!("../../docs/phones.md")]
struct Phones;

#[cfg(doctest)]
#[doc = include_str!("../../docs/relay.md")]
struct Relay;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rln.md")]
struct Rln;

#[cfg(doctest)]
#[doc = include_str!("../../docs/simulation.md")]
struct Simulation;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
