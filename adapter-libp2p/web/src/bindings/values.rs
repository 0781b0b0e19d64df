//! What the client tells the application, as the objects that `js/types.ts` describes.

use waku_adapter_libp2p::proto::WakuMessage;
use waku_adapter_libp2p::{
    Bookmark, Failure, FailureCause, Gap, GapCause, Health, HealthLevel, Item, Notification,
    Outcome, PeerFailure, PeerId, PeerInfo, PeerState, Progress, Received, Service,
};

use super::object::{Object, array, date, texts};

pub(super) const HEALTH_LEVELS: [(&str, HealthLevel); 3] = [
    ("unhealthy", HealthLevel::Unhealthy),
    ("minimally-healthy", HealthLevel::MinimallyHealthy),
    ("sufficiently-healthy", HealthLevel::SufficientlyHealthy),
];

pub(super) const SERVICES: [(&str, Service); 3] =
    [("lightpush", Service::LightPush), ("filter", Service::Filter), ("store", Service::Store)];

fn name_of<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    names.iter().find(|(_, named)| *named == value).map_or("other", |(name, _)| name)
}

/// Returns `None` for a kind of item that the package does not ask for.
pub(super) fn item(item: &Item) -> Option<Object> {
    match item {
        Item::Message(message) => Some(received(message)),
        Item::Gap(missed) => Some(gap(missed)),
        _ => None,
    }
}

/// As [`item`], and a message also has its bookmark.
pub(super) fn stored_item(stored: &Item) -> Option<Object> {
    let Item::Message(message) = stored else { return item(stored) };
    let bookmark = Bookmark::of(message);
    let text = format!("{}/{}", bookmark.timestamp().as_nanos(), bookmark.hash());
    Some(received(message).with("bookmark", text))
}

/// The fields of a message that are on the wire.
pub(super) fn message(message: &WakuMessage) -> Object {
    Object::of_type("message")
        .bytes("payload", message.payload())
        .with("contentTopic", message.content_topic().as_str())
        .with("version", message.version())
        .with("timestamp", message.timestamp().map(date))
        .with("timestampNanos", message.timestamp().map(|time| time.as_nanos()))
        .bytes("meta", message.meta())
        .with("ephemeral", message.is_ephemeral())
}

fn received(received: &Received) -> Object {
    message(received.message())
        .with("pubsubTopic", received.pubsub_topic().as_str())
        .text("hash", &received.hash())
        .text("peer", &received.peer())
        .with("recovered", received.is_recovered())
        .with("ours", received.is_ours())
}

fn gap(gap: &Gap) -> Object {
    let cause = match gap.cause {
        GapCause::NoStore => "no-store",
        GapCause::TooOld => "too-old",
        GapCause::Overflow => "overflow",
        _ => "other",
    };
    Object::of_type("gap")
        .with("contentTopic", gap.content_topic.as_str())
        .with("pubsubTopic", gap.pubsub_topic.as_str())
        .with("start", date(gap.start))
        .with("end", date(gap.end))
        .with("cause", cause)
        .text("reason", &gap.cause)
}

pub(super) fn progress(progress: &Progress) -> Option<Object> {
    Some(match progress {
        Progress::Durable => Object::of_type("durable"),
        Progress::Sent { hash, peer, .. } => {
            Object::of_type("sent").text("hash", hash).optional_text("peer", *peer)
        }
        Progress::Restamped { hash, .. } => Object::of_type("restamped").text("hash", hash),
        Progress::Done(Outcome::Confirmed { hash, witness, .. }) => {
            Object::of_type("confirmed").text("hash", hash).text("witness", witness)
        }
        Progress::Done(outcome @ Outcome::Accepted { hash, unconfirmed, .. }) => {
            let accepted = Object::of_type("accepted").text("hash", hash);
            accepted.text("reason", unconfirmed).with("kept", outcome.is_kept())
        }
        Progress::Done(Outcome::Failed(failed)) => failure(failed),
        _ => return None,
    })
}

fn failure(failure: &Failure) -> Object {
    let cause = match failure.cause() {
        FailureCause::Rejected => "rejected",
        FailureCause::ProofRequired => "proof-required",
        FailureCause::Expired => "expired",
        FailureCause::NotRetried => "not-retried",
        FailureCause::Cancelled => "cancelled",
        FailureCause::ShutDown => "shut-down",
        _ => "other",
    };
    Object::of_type("failed")
        .with("cause", cause)
        .text("reason", failure)
        .with("peers", array(failure.peers().iter().map(peer_failure)))
        .with("mayHaveGoneOut", failure.may_have_gone_out())
        .with("kept", failure.is_kept())
}

fn peer_failure((peer, failure): &(PeerId, PeerFailure)) -> Object {
    let status = match failure {
        PeerFailure::Refused { status, .. } => Some(status.code()),
        _ => None,
    };
    Object::default().text("peer", peer).text("reason", failure).with("status", status)
}

pub(super) fn health(health: &Health) -> Object {
    let missing = health.missing().fold(Object::default(), |missing, (service, count)| {
        missing.with(name_of(&SERVICES, service), count)
    });
    Object::of_type("health")
        .with("level", name_of(&HEALTH_LEVELS, health.level()))
        .with("missing", missing)
        .text("description", health)
}

/// Returns `None` for a notification that a delivery or a reader has shown already.
pub(super) fn notification(notification: &Notification) -> Option<Object> {
    Some(match notification {
        Notification::Health(topic, level) => health(level).with("pubsubTopic", topic.as_str()),
        Notification::Live(id) => Object::of_type("live").with("subscription", id.number() as f64),
        Notification::Interrupted(id) => {
            Object::of_type("interrupted").with("subscription", id.number() as f64)
        }
        Notification::PeerReady(peer) => Object::of_type("peer-ready").text("peer", peer),
        Notification::PeerLost(peer, failure) => {
            Object::of_type("peer-lost").text("peer", peer).text("reason", failure)
        }
        Notification::PeerDropped(peer) => Object::of_type("peer-dropped").text("peer", peer),
        Notification::Warning(warning) => Object::of_type("warning").text("reason", warning),
        _ => return None,
    })
}

pub(super) fn peer(peer: &PeerInfo) -> Object {
    let state = match peer.state {
        PeerState::Ready => "ready",
        PeerState::Connecting => "connecting",
        _ => "disconnected",
    };
    Object::default()
        .text("id", &peer.id)
        .with("addresses", texts(&peer.addresses))
        .text("origin", &peer.origin)
        .with("state", state)
        .with("protocols", array(peer.protocols.iter().map(AsRef::<str>::as_ref)))
        .with("shards", array(peer.shards.iter().copied()))
        .with("roundTrip", peer.round_trip.map(|time| time.as_secs_f64() * 1000.0))
        .optional_text("lastFailure", peer.last_failure.as_ref())
}
