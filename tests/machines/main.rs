//! Tests that need no socket.

mod caught_up;
mod channels;
mod client;
mod cost;
mod encrypted_state;
mod erasing;
mod fixtures;
mod payloads;
mod recorded_frames;
mod records;
mod service;
mod settings;
mod vectors;
