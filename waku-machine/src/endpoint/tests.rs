//! An endpoint whose client has no peers.

use alloc::string::String;
use core::iter::from_fn;

use waku_proto::cipher::Plain;
use waku_proto::sds;

use super::*;
use crate::channel::{Arrival, Failure, Keyring, Outcome, Progress};
use crate::properties::{at, both};
use crate::record::{Call, Output};
use crate::{Network, Outgoing};

fn config() -> Config {
    Config::new(Network::shard(1, 0))
}

fn without_storage() -> Endpoint {
    Endpoint::new(config(), 1, both(0), None).unwrap()
}

fn with_storage(disk: &BTreeMap<Bytes, Bytes>) -> Endpoint {
    Endpoint::new(config(), 1, both(0), Some(disk.clone().into_iter().collect())).unwrap()
}

fn join(endpoint: &mut Endpoint, topic: &str, name: &str) -> Result<ChannelKey, JoinError> {
    endpoint.join(
        both(0),
        channel::Config::new(topic.parse().unwrap(), name.parse().unwrap()),
        1,
        Keyring::new(Plain).info(),
    )
}

fn updates(endpoint: &mut Endpoint, seconds: u64) -> Vec<Update> {
    from_fn(|| endpoint.poll_update(both(seconds))).collect()
}

/// Runs cipher tasks until there are no more, and returns the updates.
fn run(endpoint: &mut Endpoint, seconds: u64) -> Vec<Update> {
    let mut all = updates(endpoint, seconds);
    while let Some((key, task)) = endpoint.poll_cipher_task() {
        endpoint.handle_cipher_output(both(seconds), key, task.run(&mut Plain.into()));
        all.extend(updates(endpoint, seconds));
    }
    all
}

fn save(endpoint: &mut Endpoint, disk: &mut BTreeMap<Bytes, Bytes>) {
    for (key, value) in endpoint.poll_save().expect("there are changes").iter() {
        match value {
            Some(value) => disk.insert(key.clone(), value.clone()),
            None => disk.remove(key),
        };
    }
    endpoint.handle_saved(both(0));
}

/// Gives the channel "lobby" a message of another participant, which it then has to acknowledge.
fn receive(endpoint: &mut Endpoint, key: ChannelKey) {
    let id = "id".parse().unwrap();
    let mut message = sds::Message::new("lobby".parse().unwrap(), "eve".parse().unwrap(), id);
    message.clock = Some(1);
    message.content = "hello".into();
    let channel = &mut endpoint.channels.get_mut(&key).unwrap().bridge.channel;
    channel.handle(both(0), Arrival::new(message.to_bytes()));
}

fn outbox_len(endpoint: &Endpoint) -> usize {
    endpoint.client().pending_sends().count()
}

const CLOSED: Update = Update::Client(Notification::Closed);

#[test]
fn channels_share_a_topic_only_under_other_names_and_without_storage() {
    let mut endpoint = without_storage();
    let first = join(&mut endpoint, "t", "lobby").unwrap();
    assert_eq!(join(&mut endpoint, "t", "lobby"), Err(JoinError::InUse));
    join(&mut endpoint, "t", "other").unwrap();
    endpoint.remove(both(0), first);
    assert_ne!(join(&mut endpoint, "t", "lobby").unwrap(), first);

    let mut endpoint = with_storage(&BTreeMap::new());
    join(&mut endpoint, "t", "lobby").unwrap();
    assert_eq!(join(&mut endpoint, "t", "other"), Err(JoinError::InUse));
    join(&mut endpoint, "u", "lobby").unwrap();
}

#[test]
fn one_batch_has_the_client_and_the_channels_and_the_next_waits_for_it() {
    let mut endpoint = with_storage(&BTreeMap::new());
    let first = join(&mut endpoint, "t", "lobby").unwrap();
    let id = endpoint.send(both(0), first, "hello".into()).unwrap();
    run(&mut endpoint, 0);
    let batch = endpoint.poll_save().unwrap();
    assert!(batch.iter().any(|(key, _)| channel::owns_key(key)));
    assert!(batch.iter().any(|(key, _)| !channel::owns_key(key)));

    let second = join(&mut endpoint, "u", "lobby").unwrap();
    endpoint.send(both(0), second, "later".into()).unwrap();
    assert_eq!(endpoint.poll_save(), None);

    endpoint.handle_saved(both(0));
    let mut steps = run(&mut endpoint, 0);
    steps.retain(|update| matches!(update, Update::ChannelProgress(..)));
    assert_eq!(steps, [Update::ChannelProgress(first, id, Progress::Durable)]);
    assert!(endpoint.poll_save().is_some());
}

#[test]
fn removed_channel_goes_on_from_its_last_changes_in_this_run_and_the_next() {
    let mut disk = BTreeMap::new();
    let mut endpoint = with_storage(&disk);
    let old = join(&mut endpoint, "t", "lobby").unwrap();
    let id = endpoint.send(both(0), old, "top secret".into()).unwrap();
    endpoint.remove(both(0), old);
    assert_eq!(join(&mut endpoint, "t", "lobby"), Err(JoinError::InUse));

    save(&mut endpoint, &mut disk);
    assert!(run(&mut endpoint, 0).contains(&Update::ChannelGone(old)));
    let records = Some(disk.into_iter().collect());
    let mut next_run = Endpoint::recorded(config(), 1, both(0), records).unwrap();
    for endpoint in [&mut endpoint, &mut next_run] {
        let new = join(endpoint, "t", "lobby").unwrap();
        assert!(endpoint.channel(new).unwrap().pending_sends().eq([&id]));
    }
    let recording = next_run.client_mut().poll_recording().unwrap();
    let contents = crate::record::decompressed(recording);
    assert!(!String::from_utf8_lossy(&contents).contains("top secret"));
}

#[test]
fn outcome_of_one_channel_makes_room_for_another_and_is_not_reported() {
    let config = config().outbox_capacity(1, 1 << 20);
    let mut endpoint = Endpoint::new(config, 1, both(0), None).unwrap();
    let [first, second] = ["t", "u"].map(|topic| join(&mut endpoint, topic, "lobby").unwrap());
    for key in [first, second] {
        endpoint.send(both(0), key, "hello".into()).unwrap();
    }
    run(&mut endpoint, 0);
    let of_first = endpoint.client().pending_sends().next().unwrap();

    endpoint.client_mut().cancel(both(0), of_first);
    let updates = run(&mut endpoint, 0);
    assert!(!updates.iter().any(|it| matches!(it, Update::Client(Notification::Delivery(..)))));
    assert!(endpoint.client().pending_sends().map(|send| send != of_first).eq([true]));
}

#[test]
fn channel_that_waits_for_its_cipher_has_no_deadline_and_no_second_task() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    for content in ["one", "two"] {
        endpoint.send(both(0), key, content.into()).unwrap();
    }
    updates(&mut endpoint, 0);
    let (_, task) = endpoint.poll_cipher_task().unwrap();

    endpoint.handle_timeout(both(40));
    assert!(endpoint.poll_cipher_task().is_none());
    assert!(endpoint.poll_timeout().is_none_or(|deadline| deadline > at(40)));

    endpoint.leave(both(40), key);
    endpoint.handle_cipher_output(both(40), key, task.run(&mut Plain.into()));
    assert_eq!(outbox_len(&endpoint), 0, "a send that leaving has ended must not go out");
}

#[test]
fn reader_is_told_once_of_an_item_and_once_of_the_end() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    let is_told =
        |endpoint: &mut Endpoint| run(endpoint, 0).contains(&Update::ChannelReadable(key));
    assert_eq!(endpoint.poll_received(key), None);
    assert!(!is_told(&mut endpoint));

    receive(&mut endpoint, key);
    assert!(is_told(&mut endpoint));
    assert!(!is_told(&mut endpoint));
    assert_eq!(from_fn(|| endpoint.poll_received(key)).count(), 1);

    endpoint.leave(both(0), key);
    assert!(is_told(&mut endpoint));
}

#[test]
fn shutdown_gives_the_last_acknowledgement_two_seconds_and_is_at_once_without_channels() {
    let mut endpoint = without_storage();
    endpoint.client_mut().send(both(0), Outgoing::new("t".parse().unwrap(), "plain")).unwrap();
    endpoint.shutdown(both(0), Duration::ZERO);
    assert!(updates(&mut endpoint, 0).contains(&CLOSED));

    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    receive(&mut endpoint, key);
    endpoint.shutdown(both(0), Duration::ZERO);
    assert!(matches!(join(&mut endpoint, "u", "lobby"), Err(JoinError::Client(_))));
    assert!(!run(&mut endpoint, 0).contains(&CLOSED));
    assert_eq!(outbox_len(&endpoint), 1);

    endpoint.handle_timeout(both(2));
    assert!(run(&mut endpoint, 2).contains(&CLOSED));
}

#[test]
fn abort_waits_for_no_cipher() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    let id = endpoint.send(both(0), key, "hello".into()).unwrap();
    updates(&mut endpoint, 0);

    endpoint.abort(both(0));
    let updates = updates(&mut endpoint, 0);
    let failed = Progress::Done(Outcome::Failed(Failure::Closed));
    assert!(updates.contains(&Update::ChannelProgress(key, id, failed)));
    assert!(updates.contains(&CLOSED));
}

#[test]
fn failed_storage_gets_no_further_batch_and_shuts_the_endpoint_down() {
    let mut endpoint = with_storage(&BTreeMap::new());
    endpoint.client_mut().send(both(0), Outgoing::new("t".parse().unwrap(), "plain")).unwrap();
    endpoint.handle_storage_failure(both(0));
    assert!(run(&mut endpoint, 0).contains(&CLOSED));
    assert_eq!(endpoint.poll_save(), None);
}

#[test]
fn calls_of_channels_are_kept_only_for_a_watcher() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    run(&mut endpoint, 0);
    assert_eq!(endpoint.poll_channel_call(), None);

    endpoint.watch_channels();
    endpoint.send(both(0), key, "hello".into()).unwrap();
    run(&mut endpoint, 0);
    let ChannelCall { call, output } = endpoint.poll_channel_call().unwrap();
    assert!(matches!(call, Call::Send(_)));
    assert_eq!(output, endpoint.client().pending_sends().next().map(Output::Queued));
}

#[test]
fn end_of_a_channels_copy_is_told_to_those_who_wait_for_room() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    endpoint.send(both(0), key, "hello".into()).unwrap();
    assert!(!run(&mut endpoint, 0).contains(&Update::OutboxChanged));
    let copy = endpoint.client().pending_sends().next().unwrap();

    endpoint.client_mut().cancel(both(0), copy);

    assert!(run(&mut endpoint, 0).contains(&Update::OutboxChanged));
}

#[test]
fn send_that_a_closing_channel_keeps_in_storage_is_told_as_kept() {
    for (mut endpoint, is_kept) in
        [(with_storage(&BTreeMap::new()), true), (without_storage(), false)]
    {
        let key = join(&mut endpoint, "t", "lobby").unwrap();
        let id = endpoint.send(both(0), key, "hello".into()).unwrap();

        endpoint.leave(both(0), key);

        let kept = Update::ChannelProgress(key, id, Progress::Kept);
        assert_eq!(run(&mut endpoint, 0).contains(&kept), is_kept);
    }
}

/// The names of the steps among `updates`, each with the id of its message.
fn steps(updates: Vec<Update>) -> Vec<(&'static str, MessageId)> {
    let step = |update| match update {
        Update::ChannelStep(_, step) => Some((step.kind().name(), step.id().clone())),
        _ => None,
    };
    updates.into_iter().filter_map(step).collect()
}

#[test]
fn steps_are_made_only_when_they_are_asked_for() {
    let mut endpoint = without_storage();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    endpoint.send(both(0), key, "unseen".into()).unwrap();
    assert_eq!(endpoint.channels.get_mut(&key).unwrap().bridge.channel.take_steps(), []);
    assert_eq!(steps(run(&mut endpoint, 0)), []);

    endpoint.report_channel_steps(true);
    let ours = endpoint.send(both(0), key, "hello".into()).unwrap();
    assert_eq!(steps(run(&mut endpoint, 0)), [("queued", ours.clone()), ("copy_queued", ours)]);

    receive(&mut endpoint, key);
    endpoint.poll_received(key).unwrap();
    let theirs = ["received", "ready", "delivered"].map(|name| (name, "id".parse().unwrap()));
    assert_eq!(steps(run(&mut endpoint, 0)), theirs);

    endpoint.send_ephemeral(both(0), key, "typing".into()).unwrap();
    endpoint.leave(both(0), key);
    let told = steps(run(&mut endpoint, 0));
    assert!(told.contains(&("failed", told[0].1.clone())), "{told:?}");
}

#[test]
fn recording_has_the_steps_that_the_application_is_not_told() {
    let mut endpoint = Endpoint::recorded(config(), 1, both(0), None).unwrap();
    let key = join(&mut endpoint, "t", "lobby").unwrap();
    let id = endpoint.send(both(0), key, "hello".into()).unwrap();
    assert_eq!(steps(run(&mut endpoint, 0)), []);

    let file: Vec<u8> = from_fn(|| endpoint.client_mut().poll_recording()).flatten().collect();
    let recording = crate::record::Recording::open(file).unwrap();
    let noted = recording.entries().filter_map(|entry| match entry.unwrap().call {
        Call::Note(note) => Some(Update::ChannelStep(key, channel::Step::from_note(&note)?)),
        _ => None,
    });
    assert_eq!(steps(noted.collect()), [("queued", id.clone()), ("copy_queued", id)]);
    assert_eq!(recording.replay().unwrap().divergence, None);
}
