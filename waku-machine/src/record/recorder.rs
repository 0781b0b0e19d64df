//! Writes a recording.

use alloc::vec::Vec;

use serde::Serialize;
use waku_proto::{Bytes, PeerId};

use super::blocks::BlockWriter;
use super::format::{Elapsed, FORMAT, Header, MAGIC, Stored, VERSION};
use super::{Call, Output};
use crate::{Config, ConnectionId, Instant, Now};

/// A running client, as a recording that starts now must describe it.
pub(crate) struct Snapshot {
    pub(crate) config: Config,
    /// The state of the client's random numbers.
    pub(crate) seed: u64,
    /// The latest time that the client has been given.
    pub(crate) now: Now,
    pub(crate) connections: Vec<(ConnectionId, PeerId)>,
    /// All that the client's decisions depend on.
    pub(crate) state: Vec<u8>,
}

/// Turns calls into bytes.
#[derive(Debug)]
pub(crate) struct Recorder {
    blocks: BlockWriter,
    now: Now,
    deadline: Option<Instant>,
    /// Writes an entry. Calling this and the next through pointers keeps the encoders, the
    /// compressor and the checksum's tables out of a program that never records.
    append_entry: fn(&mut Self, &Stored),
    take_blocks: fn(&mut BlockWriter) -> Option<Bytes>,
}

impl Recorder {
    /// Starts the recording of a client that is made from these arguments.
    pub(crate) fn new(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Self {
        let version = VERSION.into();
        let connections = Vec::new();
        Self::start(&Header { version, config, seed, now, saved, has_snapshot: false, connections })
    }

    /// Starts the recording of a client that is running already.
    pub(crate) fn from_snapshot(snapshot: Snapshot) -> Self {
        let Snapshot { config, seed, now, connections, state } = snapshot;
        let version = VERSION.into();
        let header =
            Header { version, config, seed, now, saved: None, has_snapshot: true, connections };
        let mut recorder = Self::start(&header);
        recorder.blocks.write_frame(&state);
        recorder
    }

    fn start(header: &Header) -> Self {
        let blocks = BlockWriter::new([MAGIC, &[FORMAT]].concat());
        let mut recorder = Self {
            blocks,
            now: header.now,
            deadline: None,
            append_entry: Self::append,
            take_blocks: BlockWriter::take,
        };
        recorder.append(header);
        recorder
    }

    pub(crate) fn record(
        &mut self,
        now: Option<Now>,
        call: Call,
        output: Option<Output>,
        deadline: Option<Instant>,
    ) {
        let mut stored = Stored { now: None, elapsed: None, call, output, deadline: None };
        if let Some(now) = now
            && now != self.now
        {
            match Elapsed::between(self.now, now) {
                Some(elapsed) => stored.elapsed = Some(elapsed),
                None => stored.now = Some(now),
            }
            self.now = now;
        }
        if deadline != self.deadline {
            stored.deadline = Some(deadline.into_iter().collect());
            self.deadline = deadline;
        }
        (self.append_entry)(self, &stored);
    }

    pub(crate) fn take(&mut self) -> Option<Bytes> {
        (self.take_blocks)(&mut self.blocks)
    }

    fn append<T: Serialize>(&mut self, value: &T) {
        let value = minicbor_serde::to_vec(value).expect("plain data is written to memory");
        self.blocks.write_frame(&value);
    }
}
