//! The `waku` program, as a script sees it.

mod channels;
mod conformance;
mod crash;
mod discovery;
mod js_waku;
mod keys;
mod process;
mod usage;
mod verbs;
