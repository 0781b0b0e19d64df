//! What is read back from files: recordings and saved state.

use waku_machine::proto::Bytes;
use waku_machine::record::Recording;

use crate::client::{Disk, Run, config};
use crate::values::Script;

/// If the bytes start like a recording, replays it. Otherwise reads them as saved state: a count,
/// that many keys and values with two-byte length prefixes, and then a script for the client that
/// is restored from that state.
pub fn stored(data: &[u8]) {
    if let Ok(recording) = Recording::open(data.to_vec()) {
        let readable = recording.entries().flatten().count() as u64;
        assert!(recording.replay().map_or(true, |replay| replay.events <= readable));
        recording.is_truncated();
    } else if let [count, rest @ ..] = data {
        let mut rest = rest;
        let disk: Disk =
            (0..*count).map_while(|_| field(&mut rest).zip(field(&mut rest))).collect();
        if let Some(run) = Run::start(config(), Some(disk)) {
            run.play(&mut Script::new(rest));
        }
    }
}

fn field(data: &mut &[u8]) -> Option<Bytes> {
    let len = u16::from_be_bytes(data.split_off(..2)?.try_into().ok()?);
    data.split_off(..len.into()).map(Bytes::copy_from_slice)
}
