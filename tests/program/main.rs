//! The `waku` program, as a script sees it.

mod conformance;
mod crash;
mod discovery;
mod js_waku;
mod process;
mod usage;
mod verbs;
