use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use waku_proto::{Bytes, PeerAddress, Timestamp};

use super::blocks::BlockWriter;
use super::source::Frames;
use super::*;
use crate::properties::{at, peer, secs};
use crate::{Client, Command, Config, Event, Network, Now, Outgoing};

const START: Now = Now::new(crate::Instant::ZERO, Timestamp::from_nanos(1));

fn config() -> Config {
    let address = PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(1));
    Config::new(Network::shard(1, 0)).peer(address)
}

/// The magic and the format's number.
const PREAMBLE_LEN: usize = 17;

/// Has a client connect, queue a message and save it.
fn busy_client() -> Client {
    let mut client = Client::recorded(config(), 7, START, Some(Vec::new())).unwrap();
    let Some(Command::Dial { connection, .. }) = client.poll_command() else { panic!("no dial") };
    client.handle(START + secs(1), Event::Connected { connection, peer: peer(1) });
    client.send(START + secs(2), Outgoing::new("t".parse().unwrap(), "hello")).unwrap();
    assert!(client.poll_save().is_some());
    client
}

/// Has the client hear nothing for a minute, and returns what it records after each deadline.
fn chunks_of_a_silent_minute(mut client: Client) -> Vec<Bytes> {
    let mut chunks = Vec::new();
    while let Some(due) = client.poll_timeout().filter(|due| *due < at(60)) {
        client.handle_timeout(START + due.since(at(0)));
        while client.poll_command().is_some() || client.poll_notification().is_some() {}
        chunks.push(client.poll_recording().unwrap());
    }
    chunks
}

fn file() -> Vec<u8> {
    chunks_of_a_silent_minute(busy_client()).concat()
}

/// The same run as [`file`], recorded only from after the save.
fn file_with_snapshot() -> Vec<u8> {
    let mut client = busy_client();
    client.start_recording();
    chunks_of_a_silent_minute(client).concat()
}

fn entries(file: &[u8]) -> Vec<Entry> {
    Recording::open(file.to_vec()).unwrap().entries().collect::<Result<_, _>>().unwrap()
}

/// All that a file holds, for a test that looks for a secret in it.
pub(crate) fn decompressed(file: Bytes) -> Vec<u8> {
    let mut frames = Frames::in_blocks(Arc::new(file), PREAMBLE_LEN as u64);
    core::iter::from_fn(|| frames.next(0).unwrap()).flatten().collect()
}

/// Replaces the first `old` in the contents, and gives the file the right checksums for that.
fn patched(file: Vec<u8>, old: &[u8], new: &[u8]) -> Recording {
    let mut blocks = BlockWriter::new(file[..PREAMBLE_LEN].to_vec());
    let mut frames = Frames::in_blocks(Arc::new(Bytes::from(file)), PREAMBLE_LEN as u64);
    let mut is_patched = false;
    while let Some(frame) = frames.next(0).unwrap() {
        let mut frame = frame.to_vec();
        if !is_patched && let Some(at) = frame.windows(old.len()).position(|it| it == old) {
            frame[at..at + old.len()].copy_from_slice(new);
            is_patched = true;
        }
        blocks.write_frame(&frame);
    }
    assert!(is_patched);
    Recording::open(blocks.take().unwrap()).unwrap()
}

#[test]
fn plain_client_records_nothing() {
    let mut client = Client::new(config(), 7, START).unwrap();
    client.handle_timeout(START);
    assert_eq!(client.poll_recording(), None);
}

#[test]
fn note_is_not_made_without_a_recording() {
    let mut client = Client::new(config(), 7, START).unwrap();
    client.record_note(START, || -> Vec<u8> { panic!("the note was made") });
}

#[test]
fn note_is_read_back_with_its_time_and_changes_nothing() {
    let mut client = Client::recorded(config(), 7, START, None).unwrap();
    let deadline = client.poll_timeout();
    client.record_note(START + secs(3600), || "an hour later");
    assert_eq!(client.poll_timeout(), deadline);
    client.handle_timeout(START + secs(1));
    let file = client.poll_recording().unwrap();

    let note = &entries(&file)[0];
    assert_eq!((note.now, &note.call), (START + secs(3600), &Call::Note("an hour later".into())));
    assert_eq!(Recording::open(file).unwrap().replay(), Ok(Replay { events: 2, divergence: None }));
}

#[test]
fn run_replays_identically() {
    let recording = Recording::open(file()).unwrap();
    let entries = entries(&file());
    assert_eq!(recording.replay(), Ok(Replay { events: entries.len() as u64, divergence: None }));
    assert_eq!((recording.config(), recording.seed()), (&config(), 7));
    assert!(!recording.is_truncated());
    let Entry { now, call: Call::PollSave, output: Some(Output::Save(_)), .. } = entries[3] else {
        panic!("{:?} is not the fourth call", entries[3]);
    };
    assert_eq!(now, START + secs(2));
}

#[test]
fn changed_input_shows_at_the_first_output_that_it_changes() {
    let replay = patched(file(), b"hello", b"jello").replay().unwrap();
    assert_eq!((replay.events, replay.divergence.unwrap().recorded.call), (3, Call::PollSave));
}

#[test]
fn other_seed_shows_in_a_deadline() {
    let replay = patched(file(), b"seed\x07", b"seed\x08").replay().unwrap();
    let Divergence { recorded, output, deadline } = replay.divergence.unwrap();
    assert!(output == recorded.output && deadline != recorded.deadline);
}

#[test]
fn file_cut_anywhere_replays_as_far_as_its_whole_chunks_go() {
    let chunks = chunks_of_a_silent_minute(busy_client());
    assert!(chunks.len() > 3);
    for len in PREAMBLE_LEN..chunks[0].len() {
        assert_eq!(Recording::open(chunks[0].slice(..len)).unwrap_err(), RecordError::Empty);
    }
    for count in 1..chunks.len() {
        let whole = chunks[..count].concat();
        let events = entries(&whole).len() as u64;
        for len in 0..chunks[count].len() {
            let recording = Recording::open([&whole, &chunks[count][..len]].concat()).unwrap();
            assert_eq!(recording.is_truncated(), len > 0);
            assert_eq!(recording.replay(), Ok(Replay { events, divergence: None }));
        }
    }
}

#[test]
fn changed_byte_or_missing_block_is_named_as_damage() {
    let chunks = chunks_of_a_silent_minute(busy_client());
    let mut changed = chunks[..2].concat();
    *changed.last_mut().unwrap() ^= 1;
    let with_a_hole = [&chunks[0][..], &chunks[2]].concat();

    for file in [changed, with_a_hole] {
        let error = Recording::open(file).unwrap().replay().unwrap_err();
        let entries = entries(&chunks[0]).len() as u64;
        let why = "a block does not match its checksum".into();
        assert_eq!(error, RecordError::Damaged { entries, why });
    }
}

#[test]
fn times_come_back_exactly_however_the_clocks_move() {
    let walls = [Timestamp::MAX, Timestamp::MIN, Timestamp::from_nanos(5), Timestamp::MAX];
    let times: Vec<_> = [at(9), at(3), at(3), at(u64::MAX)].into_iter().zip(walls).collect();
    let mut client = Client::recorded(config(), 7, START, None).unwrap();
    for &(monotonic, wall) in &times {
        client.record_note(Now::new(monotonic, wall), || "");
    }
    let entries = entries(&client.poll_recording().unwrap());
    assert!(entries.iter().map(|entry| (entry.now.monotonic(), entry.now.wall())).eq(times));
}

#[test]
fn recording_of_a_running_client_replays_by_itself() {
    let recording = Recording::open(file_with_snapshot()).unwrap();
    let later_entries = entries(&file_with_snapshot());

    assert_eq!(later_entries, entries(&file())[4..]);
    let events = later_entries.len() as u64;
    assert_eq!(recording.replay(), Ok(Replay { events, divergence: None }));
    assert!(recording.has_snapshot());
    assert_eq!(recording.start(), START + secs(2));
    assert!(recording.connections().map(|(_, peer)| peer).eq([peer(1)]));
}

#[test]
fn snapshot_of_another_build_is_refused_but_the_entries_are_read() {
    let other_version = "9".repeat(format::VERSION.len());
    let changes: [(&[u8], &[u8], &str); 3] = [
        (format::VERSION.as_bytes(), other_version.as_bytes(), "this is version"),
        (b"idle_until", b"busy_until", "idle_until"),
        (b"saved_last_send", b"saved_next_send", "its fields are not those of this build"),
    ];
    for (old, new, cause) in changes {
        let recording = patched(file_with_snapshot(), old, new);
        let error = recording.replay().unwrap_err();
        assert!(matches!(error, RecordError::Snapshot { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert!(recording.entries().map(Result::unwrap).eq(entries(&file_with_snapshot())));
    }
}

#[test]
fn file_cut_inside_a_long_snapshot_says_so() {
    let mut client = busy_client();
    for _ in 0..3 {
        let message = Outgoing::new("t".parse().unwrap(), alloc::vec![0; 100_000]);
        client.send(START + secs(2), message).unwrap();
    }
    client.start_recording();
    let file = client.poll_recording().unwrap();

    let recording = Recording::open(file.slice(..file.len() - 1)).unwrap();
    assert_eq!(recording.replay(), Err(RecordError::Empty));
}

#[test]
fn foreign_newer_and_damaged_files_are_told_apart() {
    assert_eq!(Recording::open("{}").unwrap_err(), RecordError::Foreign);
    let mut newer = file();
    newer[16] = 3;
    assert_eq!(Recording::open(newer).unwrap_err(), RecordError::Format(3));

    let damaged = patched(file(), b"PollSave", b"PollCave");
    assert!(matches!(damaged.replay(), Err(RecordError::Damaged { entries: 3, .. })));
    assert!(damaged.entries().map(|entry| entry.is_ok()).eq([true, true, true, false]));
}

/// Gives three bytes at a time, and fails from `fails_at` on.
#[derive(Debug)]
struct Trickle {
    file: Vec<u8>,
    fails_at: usize,
}

impl Source for Trickle {
    fn read_at(&self, offset: u64) -> Result<Bytes, alloc::string::String> {
        let start = offset as usize;
        if start >= self.fails_at {
            return Err("the disk is gone".into());
        }
        Ok(self.file.iter().skip(start).take(3).copied().collect())
    }
}

#[test]
fn source_is_read_a_piece_at_a_time_and_only_as_far_as_needed() {
    let whole = Recording::open_source(Trickle { file: file(), fails_at: usize::MAX }).unwrap();
    assert_eq!(whole.entries().map(Result::unwrap).collect::<Vec<_>>(), entries(&file()));
    assert!(!whole.is_truncated());

    let failing = Trickle { file: file(), fails_at: file().len() - 10 };
    let failing = Recording::open_source(failing).unwrap();
    assert!(failing.entries().next().unwrap().is_ok());
    assert_eq!(failing.replay(), Err(RecordError::Unreadable("the disk is gone".into())));
}
