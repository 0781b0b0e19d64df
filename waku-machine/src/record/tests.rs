use alloc::vec::Vec;

use waku_proto::{PeerAddress, Timestamp};

use super::*;
use crate::properties::{at, peer, secs};
use crate::{Client, Command, Config, Event, Network, Now, Outgoing};

const START: Now = Now::new(crate::Instant::ZERO, Timestamp::from_nanos(1));

fn config() -> Config {
    let address = PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(1));
    Config::new(Network::shard(1, 0)).peer(address)
}

/// A client connects, queues a message, saves it, and hears nothing for a minute.
fn file() -> Vec<u8> {
    let mut client = Client::recorded(config(), 7, START, Some(Vec::new())).unwrap();
    let Some(Command::Dial { connection, .. }) = client.poll_command() else { panic!("no dial") };
    client.handle(START + secs(1), Event::Connected { connection, peer: peer(1) });
    client.send(START + secs(2), Outgoing::new("t".parse().unwrap(), "hello")).unwrap();
    assert!(client.poll_save().is_some());
    let mut file = Vec::new();
    while let Some(due) = client.poll_timeout().filter(|due| *due < at(60)) {
        client.handle_timeout(START + due.since(at(0)));
        while client.poll_command().is_some() || client.poll_notification().is_some() {}
        file.extend(client.poll_recording().unwrap());
    }
    file
}

fn entries(file: &[u8]) -> Vec<Entry> {
    Recording::open(file.to_vec()).unwrap().entries().collect::<Result<_, _>>().unwrap()
}

fn patched(mut file: Vec<u8>, old: &[u8], new: &[u8]) -> Recording {
    let at = file.windows(old.len()).position(|window| window == old).unwrap();
    file[at..at + old.len()].copy_from_slice(new);
    Recording::open(file).unwrap()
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
fn file_cut_anywhere_replays_as_far_as_it_goes() {
    let file = file();
    let mut complete_frames = 0;
    for len in 17..1500 {
        match Recording::open(file[..len].to_vec()) {
            Err(error) => assert_eq!((error, complete_frames), (RecordError::Empty, 0)),
            Ok(recording) => {
                if !recording.is_truncated() {
                    complete_frames += 1;
                }
                assert_eq!(
                    recording.replay(),
                    Ok(Replay { events: complete_frames - 1, divergence: None })
                );
            }
        }
    }
    assert!(complete_frames > 4);
}

#[test]
fn foreign_newer_and_damaged_files_are_told_apart() {
    assert_eq!(Recording::open("{}").unwrap_err(), RecordError::Foreign);
    let mut newer = file();
    newer[16] = 2;
    assert_eq!(Recording::open(newer).unwrap_err(), RecordError::Format(2));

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
    fn read_at(&self, offset: u64) -> Result<waku_proto::Bytes, alloc::string::String> {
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
