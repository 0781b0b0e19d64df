use alloc::vec;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::properties::{at, secs, seeded};

const CONNECTION: ConnectionId = ConnectionId::inbound(1);

type Streams = super::Streams<usize>;

fn commands(streams: &mut Streams) -> Vec<Command> {
    core::iter::from_fn(|| streams.poll_command()).collect()
}

fn events(streams: &mut Streams) -> Vec<StreamEvent<usize>> {
    core::iter::from_fn(|| streams.poll_event()).collect()
}

/// Sends a request with a timeout of 5 s.
fn request(streams: &mut Streams, now: Instant, tag: usize) -> StreamId {
    streams.request(now, CONNECTION, Protocol::Store, "\x01?".into(), secs(5), tag);
    let [.., Command::Open { stream, .. }, Command::Write { .. }, Command::Finish { .. }] =
        commands(streams)[..]
    else {
        panic!("a request is opened, written and finished at once");
    };
    stream
}

fn accept(streams: &mut Streams, number: u64, protocol: Protocol) -> StreamId {
    let stream = StreamId::inbound(CONNECTION, number);
    assert!(streams.accept(stream, protocol, None));
    stream
}

fn receive(streams: &mut Streams, now: Instant, stream: StreamId, bytes: impl Into<Bytes>) {
    streams.handle(now, Event::Received { stream, bytes: bytes.into() });
}

/// The result of the one reply, and its round trip.
fn reply(streams: &mut Streams) -> Option<(Result<Bytes, RequestError>, Option<Duration>)> {
    match streams.poll_event()? {
        StreamEvent::Reply { result, timing, .. } => Some((result, timing.round_trip)),
        other => panic!("{other:?} is no reply"),
    }
}

#[test]
fn response_in_pieces_ends_the_stream_and_times_the_round_trip() {
    let mut streams = Streams::new();
    let stream = request(&mut streams, at(0), 0);
    receive(&mut streams, at(1), stream, "\x02o");
    assert_eq!(reply(&mut streams), None);
    receive(&mut streams, at(2), stream, "k");

    assert_eq!(reply(&mut streams), Some((Ok("ok".into()), Some(secs(2)))));
    assert_eq!(commands(&mut streams), [Command::Reset { stream }]);
    assert_eq!((streams.len(), streams.poll_timeout()), (0, None));
}

#[test]
fn request_behind_another_gives_no_round_trip() {
    let mut streams = Streams::new();
    request(&mut streams, at(0), 0);
    let second = request(&mut streams, at(0), 1);
    receive(&mut streams, at(1), second, "\x00");
    assert_eq!(reply(&mut streams), Some((Ok(Bytes::new()), None)));
}

#[test]
fn each_way_to_fail_has_its_reason() {
    type MakeEvent = fn(StreamId) -> Event;
    let failures: [(MakeEvent, RequestError); 4] = [
        (|stream| Event::Ended { stream }, RequestError::Closed),
        (|stream| Event::Failed { stream, error: StreamError::Reset }, RequestError::Closed),
        (
            |stream| Event::Failed { stream, error: StreamError::Unsupported },
            RequestError::Unsupported,
        ),
        (|stream| Event::Received { stream, bytes: vec![0xff; 9].into() }, RequestError::Malformed),
    ];
    for (make_event, reason) in failures {
        let mut streams = Streams::new();
        let stream = request(&mut streams, at(0), 0);
        streams.handle(at(1), make_event(stream));
        assert_eq!(reply(&mut streams), Some((Err(reason), None)));
    }
}

#[test]
fn large_response_may_take_long_while_it_keeps_coming() {
    let mut streams = Streams::new();
    let stream = request(&mut streams, at(0), 0);
    receive(&mut streams, at(0), stream, &b"\x80\x80\x80\x01"[..]);
    for second in 1..=60 {
        receive(&mut streams, at(second), stream, vec![0; 20_000]);
        streams.handle_timeout(at(second));
    }
    assert_eq!(reply(&mut streams), None);
    streams.handle_timeout(at(90));
    assert_eq!(reply(&mut streams), Some((Err(RequestError::TimedOut), None)));
}

#[test]
fn frame_that_is_not_whole_yet_keeps_a_request_alive_unless_it_trickles() {
    for (bytes_per_second, is_answered) in [(4000, true), (100, false)] {
        let mut streams = Streams::new();
        let stream = request(&mut streams, at(0), 0);
        for second in 1..=60 {
            streams.handle(
                at(second),
                Event::Arriving { connection: CONNECTION, len: bytes_per_second },
            );
            streams.handle_timeout(at(second));
        }
        receive(&mut streams, at(61), stream, "\x02ok");

        let Some(StreamEvent::Reply { result, timing, .. }) = streams.poll_event() else {
            panic!()
        };
        assert_eq!(result.is_ok(), is_answered);
        assert_eq!(timing.transfer == secs(60), is_answered);
    }
}

#[test]
fn other_traffic_extends_a_deadline_only_so_far() {
    let mut streams = Streams::new();
    request(&mut streams, at(0), 0);
    let noise = accept(&mut streams, 1, Protocol::FilterPush);
    let timed_out = (1..60).find(|&second| {
        receive(&mut streams, at(second), noise, vec![0; 20_000]);
        streams.handle_timeout(at(second));
        events(&mut streams).iter().any(|step| matches!(step, StreamEvent::Reply { .. }))
    });
    assert_eq!(timed_out, Some(15));
}

#[test]
fn answered_stream_is_kept_until_written_and_closed_by_the_peer() {
    let mut streams = Streams::new();
    let stream = accept(&mut streams, 1, Protocol::Store);
    receive(&mut streams, at(0), stream, "\x01a\x01b");
    let request = StreamEvent::Frame { stream, protocol: Protocol::Store, frame: "a".into() };
    assert_eq!(events(&mut streams), [request]);

    streams.respond(at(0), stream, "\x01!".into());
    streams.handle(at(0), Event::Ended { stream });
    assert_eq!((streams.len(), streams.unwritten(CONNECTION)), (1, 2));
    streams.handle(at(0), Event::Written { stream, len: 2 });
    assert_eq!(streams.len(), 0);
    let write = Command::Write { stream, bytes: "\x01!".into() };
    assert_eq!(commands(&mut streams), [write, Command::Finish { stream }]);
}

#[test]
fn truncated_or_oversized_frame_is_garbled() {
    let garbled =
        || [StreamEvent::Malformed { connection: CONNECTION, protocol: Protocol::Metadata }];
    let mut streams = Streams::new();
    let stream = accept(&mut streams, 1, Protocol::Metadata);
    receive(&mut streams, at(0), stream, "\x05ab");
    streams.handle(at(0), Event::Ended { stream });
    assert_eq!(events(&mut streams), garbled());

    let stream = accept(&mut streams, 2, Protocol::Metadata);
    receive(&mut streams, at(0), stream, &b"\xff\xff\x7f"[..]);
    assert_eq!(events(&mut streams), garbled());
    assert_eq!(streams.len(), 0);
}

#[test]
fn unfinished_frames_of_one_connection_are_capped() {
    let mut streams = Streams::new();
    for number in 0..8 {
        let stream = accept(&mut streams, number, Protocol::FilterPush);
        receive(&mut streams, at(0), stream, [&b"\x80\x80\x60"[..], &vec![0; 1 << 20]].concat());
    }
    assert_eq!((streams.len(), events(&mut streams).len()), (3, 5));
}

#[test]
fn full_connection_gives_up_an_idle_push_stream_or_refuses() {
    let mut streams = Streams::new();
    let open = |number| accept(&mut streams, number, Protocol::FilterPush);
    let idle = (0..MAX_INBOUND_STREAMS as u64).map(open).collect::<Vec<_>>()[7];
    let extra = StreamId::inbound(CONNECTION, 1000);
    assert!(!streams.accept(extra, Protocol::FilterPush, None));

    receive(&mut streams, at(0), idle, "\x00");
    accept(&mut streams, 1001, Protocol::FilterPush);
    assert_eq!(commands(&mut streams), [extra, idle].map(|stream| Command::Reset { stream }));
}

#[test]
fn pings_are_echoed_but_not_for_ever() {
    let mut streams = Streams::new();
    let stream = accept(&mut streams, 1, Protocol::Ping);
    for _ in 0..100 {
        receive(&mut streams, at(0), stream, vec![7; Protocol::PING_LEN]);
    }
    let commands = commands(&mut streams);
    assert_eq!(commands[0], Command::Write { stream, bytes: vec![7; Protocol::PING_LEN].into() });
    assert_eq!(commands[MAX_PINGS_PER_STREAM - 1..], [Command::Reset { stream }]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_request_gets_one_reply_and_leaves_nothing_behind(
        script in prop::collection::vec(
            (0..9u8, 0..8usize, select(&["\x00", "\x02a", "b", "\x7f"])),
            0..60,
        ),
    ) {
        let mut streams = Streams::new();
        let mut asked = Vec::new();
        let mut now = at(0);
        for (action, which, bytes) in script {
            match (action, asked.iter().rev().nth(which).copied()) {
                (0, _) => now = now + secs(which as u64),
                (1, _) => streams.handle_timeout(now),
                (2, Some(stream)) => receive(&mut streams, now, stream, bytes),
                (3, Some(stream)) => streams.handle(now, Event::Ended { stream }),
                (4, Some(stream)) => streams.reset(stream),
                (5, _) if which == 0 => streams.handle_closed(CONNECTION),
                (5, _) if which == 1 => streams.interrupt_requests(),
                _ => asked.push(request(&mut streams, now, asked.len())),
            }
        }
        streams.handle_timeout(now + secs(60));

        let mut tags = Vec::new();
        while let Some(StreamEvent::Reply { tag, .. }) = streams.poll_event() {
            tags.push(tag);
        }
        tags.sort_unstable();
        prop_assert!(tags.into_iter().eq(0..asked.len()));
        prop_assert_eq!(streams.len(), 0);
        prop_assert_eq!(streams.unanswered_bytes(CONNECTION), 0);
        prop_assert_eq!(streams.poll_timeout(), None);
    }
}
