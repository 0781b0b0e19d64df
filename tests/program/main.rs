//! The `waku` program, as a script sees it.

mod crash;
mod process;
mod usage;
mod verbs;
