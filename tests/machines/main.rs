//! Tests that need no socket.

mod client;
mod cost;
mod recorded_frames;
mod records;
mod service;
mod vectors;
