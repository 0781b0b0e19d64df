//! The tasks that wait for a client, and what each waits for.

use std::collections::BTreeMap;
use std::task::Waker;

use waku_machine::channel::MessageId;
use waku_machine::endpoint::ChannelKey;
use waku_machine::{QueryId, SendId, SubscriptionId};

/// What a task waits for. Each but [`Self::AnyChange`] has at most one task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Waiter {
    /// A command, work for a cipher, an earlier deadline, or the close.
    Driver,
    /// A batch to save.
    Storage,
    /// Bytes to append to the recording.
    Recording,
    /// The next step of a plain send.
    Delivery(SendId),
    /// The next step of a send in a channel.
    ChannelDelivery(ChannelKey, MessageId),
    /// The next item of a subscription.
    Subscription(SubscriptionId),
    /// The next item of a query.
    Query(QueryId),
    /// The next item of a channel.
    Channel(ChannelKey),
    /// The next notification in the inbox with this number.
    Notifications(u64),
    /// Room in an outbox, a change of health or of a subscription, a finished save, or the end.
    AnyChange,
}

/// The wakers of all waiting tasks. A waker is the application's code and this is under the lock,
/// so it only ever moves one. It never clones, wakes or drops it.
#[derive(Default)]
pub(crate) struct Wakers {
    waiting: BTreeMap<Waiter, Waker>,
    waiting_for_any_change: Vec<Waker>,
    /// The wakers to wake once the lock is released.
    woken: Vec<Waker>,
}

impl Wakers {
    /// Takes the waker out of `slot`, and keeps it for `waiter`. If that makes a waker unnecessary,
    /// it is left in `slot`, for the caller to drop once the lock is released.
    pub(crate) fn register(&mut self, waiter: Waiter, slot: &mut Option<Waker>) {
        let Some(waker) = slot.take() else { return };
        if waiter != Waiter::AnyChange {
            *slot = self.waiting.insert(waiter, waker);
        } else if self.waiting_for_any_change.iter().any(|other| other.will_wake(&waker)) {
            *slot = Some(waker);
        } else {
            self.waiting_for_any_change.push(waker);
        }
    }

    pub(crate) fn is_waiting(&self, waiter: &Waiter) -> bool {
        self.waiting.contains_key(waiter)
    }

    /// Removes a waker without waking it. Drop it only once the lock is released.
    pub(crate) fn take(&mut self, waiter: &Waiter) -> Option<Waker> {
        self.waiting.remove(waiter)
    }

    /// Removes the waker of `waiter`, and has it woken once the lock is released.
    pub(crate) fn wake(&mut self, waiter: &Waiter) {
        if *waiter == Waiter::AnyChange {
            self.woken.append(&mut self.waiting_for_any_change);
        } else if let Some(waker) = self.waiting.remove(waiter) {
            self.woken.push(waker);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(std::mem::take(&mut self.waiting).into_values());
        self.wake(&Waiter::AnyChange);
    }

    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }
}
