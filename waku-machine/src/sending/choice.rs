//! Decides which peers get a message, and which Store is asked for it.

use alloc::vec::Vec;

use waku_proto::PubsubTopic;

use super::entry::{Copy, Entry, Outlook};
use crate::config::Config;
use crate::peers::{Link, Peers, Service};

/// How often one stamp is handed to gossipsub because Stores lack it.
const MAX_PUBLISHES: u8 = 3;

pub(super) fn has_mesh(config: &Config, peers: &Peers, topic: &PubsubTopic) -> bool {
    peers.mesh(topic) >= config.min_relay_peers
}

/// Whether the next round of `entry` goes to the mesh. Once that has not worked LightPush is better,
/// since it gets an answer, but only while some peer has not had the message that way.
pub(super) fn takes_mesh(config: &Config, peers: &Peers, entry: &Entry) -> bool {
    let is_untried = |link: &Link| entry.attempt(&link.peer).is_none_or(|it| !it.is_spent());
    let is_first = entry.publishes == 0 && !entry.is_refused_by_mesh;
    has_mesh(config, peers, &entry.topic)
        && (is_first || !peers.serving(&entry.topic, Service::LightPush).any(is_untried))
}

/// The peers for the next round of `entry`: the pool at first, then whoever has not failed it.
pub(super) fn targets<'a>(config: &Config, peers: &'a Peers, entry: &Entry) -> Vec<&'a Link> {
    let topic = &entry.topic;
    let pool = peers.pool(topic, Service::LightPush);
    let can_be_confirmed = !entry.message.is_ephemeral() || entry.expects_echo;
    let (mut fan_out, mut witness) = (config.pool_size, None);
    if config.confirmation && can_be_confirmed {
        let is_usable = |link: &&Link| Service::ALL.iter().any(|it| link.serves(topic, *it));
        fan_out = fan_out.min(peers.links().filter(is_usable).count().saturating_sub(1)).max(1);
        let service = if entry.message.is_ephemeral() { Service::Filter } else { Service::Store };
        let witnesses = peers.serving(topic, service).filter(|link| entry.is_witness(&link.peer));
        let reserve = |link: &&Link| {
            let holds_us = peers.pool(topic, Service::Filter).contains(&link.id);
            let is_deaf = link.is_benched(service) || service == Service::Filter && !holds_us;
            (!is_deaf, !pool.contains(&link.id), link.rank(Service::LightPush), link.round_trip())
        };
        witness = witnesses.max_by_key(reserve).map(|link| link.id);
    }

    let last_resort = |link: &Link| {
        let is_spent = entry.attempt(&link.peer).is_some_and(|attempt| attempt.is_spent());
        (is_spent, link.is_benched(Service::LightPush), witness == Some(link.id))
    };
    let is_free = |link: &&Link| entry.attempt(&link.peer).is_none_or(|it| it.copy == Copy::None);
    let mut links: Vec<_> = peers.serving(topic, Service::LightPush).filter(is_free).collect();
    links.sort_by_key(|link| {
        let tries = entry.attempt(&link.peer).map_or(0, |attempt| attempt.tries);
        // When all have failed it, they take turns, the benched ones too.
        let turn = if last_resort(link).0 { tries + 1 } else { 0 };
        (turn, last_resort(link), tries, !pool.contains(&link.id), link.round_trip())
    });
    let good = links.iter().take_while(|link| last_resort(link) == (false, false, false)).count();
    links.truncate(good.clamp(1, fan_out));
    links
}

/// The Store to ask for `entry`. Any Store can show that it is absent, but once one has it, only a
/// witness can tell us more.
pub(super) fn store<'a>(peers: &'a Peers, entry: &Entry) -> Option<&'a Link> {
    let stores = peers.serving(&entry.topic, Service::Store).filter(|link| !link.is_in_doubt());
    let useful = stores.filter(|link| !entry.is_stored || entry.is_witness(&link.peer));
    useful.min_by_key(|link| {
        let was_just_asked = entry.last_asked == Some(link.peer);
        let has_just_failed = was_just_asked && link.is_benched(Service::Store);
        let is_witness = entry.is_witness(&link.peer);
        (has_just_failed, !is_witness, was_just_asked, link.rank(Service::Store), link.round_trip())
    })
}

pub(super) fn outlook(config: &Config, peers: &Peers, entry: &Entry) -> Outlook {
    let mut stores = peers.prospects(&entry.topic, Service::Store);
    let mut pushers = peers.serving(&entry.topic, Service::LightPush);
    Outlook {
        is_offline: peers.is_offline(),
        store_may_come: stores.any(|peer| !entry.is_stored || entry.is_witness(peer)),
        has_untried_peer: pushers.any(|link| !entry.was_sent_to(&link.peer))
            || config.relay && entry.publishes < MAX_PUBLISHES,
    }
}
