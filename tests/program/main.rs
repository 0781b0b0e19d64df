//! The `waku` program, as a script sees it.

mod channels;
mod conformance;
mod crash;
mod discovery;
#[cfg(unix)]
mod explain;
mod input;
mod js_waku;
mod keys;
mod networks;
mod phone;
mod process;
mod recording;
#[cfg(feature = "rln")]
mod rln;
mod usage;
mod verbs;
