//! Guesses which send a request carries, from its content.
//!
//! The client names a send's hash only once a node has taken it. A send that fails has none, and a
//! timestamp that no node has read is replaced without notice. Equal contents leave in order, so a
//! new hash is taken to belong to the oldest such send that has no request open.

use std::collections::{BTreeMap, BTreeSet};

use waku_machine::proto::MessageHash;
use waku_machine::{Progress, SendId};

use super::Key;
use crate::explain::facts::{Change, Content, Dated, Fact};

#[derive(Debug, Default)]
pub(super) struct Guesses {
    /// The content of each send that no node has taken yet.
    contents: BTreeMap<SendId, Content>,
    /// Those of the same sends that have no request open.
    idle: BTreeSet<(Content, SendId)>,
    /// The send that each hash of the current client is taken to belong to.
    sends: BTreeMap<MessageHash, SendId>,
    /// The same for all clients, in the order in which the hashes were first seen.
    owners: Vec<(MessageHash, Key)>,
}

impl Guesses {
    pub(super) fn add(&mut self, dated: &Dated) {
        match &dated.fact {
            Fact::Queued(queued) => {
                self.contents.insert(queued.send, queued.content);
                self.idle.insert((queued.content, queued.send));
            }
            Fact::Progress(send, Progress::Restamped { hash, .. }) => {
                self.sends.insert(*hash, *send);
            }
            Fact::Progress(send, Progress::Sent { .. } | Progress::Done(_)) => {
                if let Some(content) = self.contents.remove(send) {
                    self.idle.remove(&(content, *send));
                }
            }
            Fact::Leaving(hash, content) => {
                let oldest_idle = || self.idle.iter().find(|(it, _)| it == content).map(|it| it.1);
                let Some(send) = self.sends.get(hash).copied().or_else(oldest_idle) else { return };
                self.idle.remove(&(*content, send));
                if self.sends.insert(*hash, send).is_none() {
                    self.owners.push((*hash, Key::Send(dated.client, send)));
                }
            }
            Fact::Exchange(exchange) if !exchange.is_to_store() && !exchange.has_succeeded() => {
                if let Some(send) = exchange.asked().first().and_then(|hash| self.sends.get(hash))
                    && let Some(content) = self.contents.get(send)
                {
                    self.idle.insert((*content, *send));
                }
            }
            Fact::Change(Change::End) => {
                *self = Self { owners: std::mem::take(&mut self.owners), ..Self::default() };
            }
            _ => {}
        }
    }

    /// Each hash that has left, with the send that it is taken to belong to.
    pub(super) fn into_owners(self) -> Vec<(MessageHash, Key)> {
        self.owners
    }
}
