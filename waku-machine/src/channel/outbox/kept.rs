//! Seals the sends that a closing channel has kept before their cipher got to them.
//!
//! Such a send is saved as plaintext, with the id of its key. If the cipher does not name its key,
//! the next join could not tell which one that was. So the send is sealed after all, and saved again.

use waku_proto::cipher::{CipherError, Sealed};
use waku_proto::sds::MessageId;

use super::Outbox;
use super::pending::Pending;
use crate::channel::context::Context;
use crate::channel::saved::{Key, Record};

/// A send that has had its outcome, and is still being sealed.
#[derive(Debug)]
pub(super) struct Kept {
    number: u64,
    pub(super) send: Pending,
}

impl Outbox {
    /// Saves a send that is not sealed yet, as the channel closes.
    pub(super) fn keep_unsealed(&mut self, cx: &mut Context, number: u64) {
        let send = &self.pending[&number];
        let Some(held) = send.held.as_ref().filter(|_| cx.records.is_on()) else { return };
        cx.records.put(Key::Send(number), || Record::of_unsealed(held, send.expires));
        if held.key.is_none() {
            let mut copy = Pending::new(held.clone(), send.expires);
            copy.stage = send.stage.clone();
            self.kept.push_back(Kept { number, send: copy });
        }
    }

    /// Whether a kept send has yet to be sealed and saved again.
    pub(in crate::channel) fn is_sealing_kept(&self) -> bool {
        !self.kept.is_empty()
    }

    pub(super) fn handle_kept_sealed(
        &mut self,
        cx: &mut Context,
        id: &MessageId,
        result: Result<Sealed, CipherError>,
    ) {
        let Some(mut kept) = self.kept.pop_front_if(|kept| kept.send.id == *id) else { return };
        let (Some(held), Ok(sealed)) = (&mut kept.send.held, result) else { return };
        held.sealed.push(sealed);
        if held.is_sealed() {
            cx.records.put(Key::Send(kept.number), || Record::of_send(held, kept.send.expires));
        } else {
            self.kept.push_front(kept);
        }
    }
}
