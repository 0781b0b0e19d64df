//! A Waku light client for Kotlin, Swift and Python.
//!
//! UniFFI generates each language's classes from this library. The folders `kotlin`, `swift` and
//! `python` add what it cannot generate, such as `Flow`, `AsyncSequence` and `async for`.
//! `docs/bindings.md` is the manual, and `client::Client` is the place to start reading.
//!
//! Three rules hold throughout.
//!
//! - **A wait takes nothing.** UniFFI drops the result of a call that is cancelled just as it
//!   completes. So an item is awaited by `ready`, and is then taken by `next_ready`, which does not
//!   wait.
//! - **No foreign code runs under a lock.** Ciphers are called outside them, and every wait goes
//!   through `wakeups::Wakeups`, since waking a coroutine may run it on the spot.
//! - **A handle can be used at any time,** from any thread. Once it or its client has ended, a call
//!   fails with `WakuError::Closed`, or does nothing.

mod channel;
mod cipher;
mod client;
mod convert;
mod delivery;
mod error;
mod foreign;
mod history;
mod item;
mod notifications;
mod options;
mod outcome;
mod reader;
mod settings;
#[cfg(feature = "sim")]
mod sim;
mod status;
mod storage;
mod subscription;
mod wakeups;
mod watched;

uniffi::setup_scaffolding!("waku");
