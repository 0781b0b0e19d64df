//! The libraries on real sockets, all on loopback.

mod arriving;
mod callbacks;
mod channels;
mod control;
mod discovery;
mod examples;
mod exchange;
mod handles;
mod messenger;
mod monitoring;
mod nwaku;
mod presets;
mod proxy;
mod recording;
mod relay;
mod requests;
mod storage;
mod topics;
