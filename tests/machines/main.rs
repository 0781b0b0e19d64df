//! Tests that need no socket.

mod recorded_frames;
mod service;
mod vectors;
