//! Checks what a member of the room hands its client: under which key, and how often.

use std::time::Duration;

use waku_machine::Service;
use waku_machine::channel::MessageId;
use waku_machine::proto::{Bytes, WakuMessage};

use super::{RoomOracle, SyncMessage, message_of};
use crate::fault::Fault;
use crate::ledger::{MessageCopy, Route};
use crate::names::{NodeId, secs};
use crate::oracle::{CheckResult, View, ensure, fail};
use crate::room::{room_topic, unseal};

/// A Store may be asked for a copy this long before the channel acts on its answer.
const CHECK_TIME: Duration = secs(3);
/// How often a piece that the Stores hold may be uploaded without being asked for. Once is no loop.
const MAX_NEEDLESS_UPLOADS: usize = 1;

/// What one client has done with one piece.
#[derive(Debug, Default)]
pub(super) struct Uploads {
    /// How many requests for it have reached the client, and have not been answered.
    requests: usize,
    needless: usize,
}

impl RoomOracle {
    /// The client has handed a message to one of its channels.
    pub(crate) fn arrived(&mut self, view: View, message: &WakuMessage) {
        if *message.content_topic() != room_topic() || !self.present.contains(&view.client) {
            return;
        }
        let Some((key, sds)) = unseal(message.payload()) else { return };
        if !self.member(view).keys.contains(&key) {
            return;
        }
        for request in sds.repair_requests {
            self.uploads.entry((view.client, request.id)).or_default().requests += 1;
        }
        let member = self.member_mut(view);
        member.heard_of.extend(sds.history.iter().map(|entry| message_of(&entry.id)));
        if !sds.content.is_empty() {
            // A part has no clock, and does not show that its sender has gone on to complete the message.
            if sds.clock.is_some() {
                member.heard_of.insert(message_of(&sds.id));
            }
            member.opened.insert(sds.id);
        }
    }

    /// A channel has handed a message to its client.
    pub(crate) fn published(&mut self, view: View, waku: &WakuMessage) -> CheckResult {
        if *waku.content_topic() != room_topic() {
            return Ok(());
        }
        let Some((key, sds)) = unseal(waku.payload()) else {
            fail!(ChannelGenuine, "published what is no SDS message");
        };
        if sds.content.is_empty() {
            if let Some(participant) = self.participants.get_mut(&sds.sender) {
                let requests = sds.repair_requests.iter().map(|it| it.id.clone()).collect();
                participant.syncs.push(SyncMessage { at: view.now(), requests });
            }
            for id in &sds.withdrawn {
                let Some(message) = self.messages.get_mut(id) else { continue };
                ensure!(!message.state.is_sent, Withdrawn, "withdrew {message}, which had left");
                message.state.was_being_withdrawn = true;
            }
            return Ok(());
        }
        if let Some(ephemeral) = self.ephemerals.get(&sds.content) {
            let own = ephemeral.key;
            ensure!(key == own, OneKey, "sealed an ephemeral message under {key}, not {own}");
            return Ok(());
        }
        let Some(message) = self.messages.get_mut(&message_of(&sds.id)) else {
            fail!(ChannelGenuine, "published a message that nobody has sent");
        };
        ensure!(key == message.key, OneKey, "sealed {message} under {key}, not {}", message.key);
        if sds.clock.is_some() {
            message.clock = sds.clock;
            message.named = sds.history.into_iter().map(|entry| entry.id).collect();
        }
        self.uploaded_at.push(view.now());
        let is_first = message.pieces.insert(sds.id.clone(), waku.payload().clone()).is_none();
        if is_first {
            return Ok(());
        }

        let uploads = self.uploads.entry((view.client, sds.id.clone())).or_default();
        if uploads.requests > 0 {
            uploads.requests -= 1;
            self.count("channel_repairs");
        } else if is_known_to_be_stored(view, waku.payload()) {
            uploads.needless += 1;
        }
        self.check_needless_uploads(view, sds.id)
    }

    fn check_needless_uploads(&self, view: View, piece: MessageId) -> CheckResult {
        let message = &self.messages[&message_of(&piece)];
        let needless = self.uploads[&(view.client, piece)].needless;
        let is_frugal = needless <= MAX_NEEDLESS_UPLOADS;
        ensure!(is_frugal, ChannelBudget, "uploaded the stored {message} {needless} times unasked");
        Ok(())
    }
}

/// The known nodes that have a Store for the room.
pub(super) fn stores(view: View) -> Vec<NodeId> {
    let Some(topic) = view.resolve(None, &room_topic()) else { return Vec::new() };
    view.nodes_offering(Service::Store, &topic.pubsub).collect()
}

/// Whether every Store is sound, and would have said that it has the client's last copy of `payload`.
///
/// Exception: a copy does not count if a node may have answered that it could not relay it. A node stores
/// such a copy all the same, so finding it there does not show that it has reached anybody.
fn is_known_to_be_stored(view: View, payload: &Bytes) -> bool {
    let ledger = view.ledger();
    let last = ledger.copies().iter().rfind(|copy| {
        copy.message.payload() == payload && ledger.message_of(copy).author == Some(view.client)
    });
    let Some(last) = last else { return false };
    let stores = stores(view);
    let has_it = |node: &NodeId| {
        last.stored_at(*node).is_some_and(|at| at + CHECK_TIME <= view.now())
            && view.is_sound_now(*node, Service::Store)
    };
    !stores.is_empty() && stores.iter().all(has_it) && !may_have_been_refused(view, last)
}

/// Whether a node took `copy` by LightPush while it was refusing what it relays, or had nobody to
/// relay to. With retries off, an answer that cannot be read is taken for such a refusal too.
fn may_have_been_refused(view: View, copy: &MessageCopy) -> bool {
    let Some(at) = copy.stores().filter_map(|store| copy.stored_at(store)).min() else {
        return false;
    };
    view.known_nodes.iter().any(|node| {
        let mut faults = vec![Fault::RefusesButDelivers(*node), Fault::Partition(*node)];
        if !view.config.get_retries() {
            faults.push(Fault::Junk(*node, Service::LightPush));
        }
        let mut refusals = faults.into_iter().flat_map(|it| view.fault_history().periods_of(it));
        copy.first_came_by(*node) == Some(Route::LightPush)
            && refusals.any(|it| it.from <= at && at <= it.to.saturating_add(CHECK_TIME))
    })
}
