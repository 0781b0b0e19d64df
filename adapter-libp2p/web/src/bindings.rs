//! The classes and functions that the npm package calls.
//!
//! They take and give plain JavaScript objects, whose types are in `js/types.ts`. The package wraps
//! them in promises and async iterators, and adds what only JavaScript can reach, such as
//! IndexedDB. No decision is made on either side.

#![allow(
    missing_debug_implementations,
    unreachable_pub,
    reason = "wasm-bindgen exports only what is public, but no Rust code sees these items"
)]

#[cfg(feature = "bindings-full")]
mod channel;
#[cfg(feature = "bindings-full")]
mod cipher;
mod client;
mod error;
mod fields;
mod handles;
mod hooks;
mod object;
mod options;
mod reader;
mod values;
mod wire;
