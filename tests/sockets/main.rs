//! The libraries on real sockets, all on loopback.

mod discovery;
mod exchange;
mod handles;
mod nwaku;
mod recording;
mod storage;
