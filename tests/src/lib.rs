//! What the tests share.

#![allow(missing_debug_implementations, reason = "it is not published")]

pub mod certificate;
pub mod dns;
pub mod nwaku;
pub mod proxy;
pub mod real;
mod rig;

use std::io::Write;

pub use rig::{Rig, frame, unframe};

/// Reports that the running test checked nothing, past the harness's capture of its output.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or("test").to_owned();
    writeln!(std::io::stderr(), "SKIPPED {test}: {why}").expect("stderr is open");
}

/// The manual's examples must compile.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../../docs/discovery.md")]
struct Discovery;

#[cfg(doctest)]
#[doc = include_str!("../../docs/relay.md")]
struct Relay;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/channels.md")]
struct Channels;
