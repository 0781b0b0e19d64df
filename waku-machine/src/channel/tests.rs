//! Channels talking to each other, with no client between them.
