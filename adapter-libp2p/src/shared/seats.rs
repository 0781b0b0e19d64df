//! The channels that a client has joined, and who waits for what they have to say.

use std::collections::{BTreeMap, HashMap};
use std::task::Waker;

use bytes::Bytes;
use waku_machine::channel::{self, Batch, Channel, Item, Member, MessageId, Progress};
use waku_machine::proto::Cipher;
use waku_machine::{Client as Machine, Instant, Notification, Now};

use super::steps::Steps;
use crate::channel::JoinError;
use crate::client::wrong_key::WrongKey;
use crate::keys;

#[derive(Default)]
pub(crate) struct Channels {
    seats: BTreeMap<u64, ChannelState>,
    count: u64,
    /// What storage holds of all channels, for one that is joined later. `None` without storage.
    records: Option<BTreeMap<Bytes, Bytes>>,
}

pub(crate) struct ChannelState {
    pub(crate) member: Member,
    pub(crate) deliveries: HashMap<MessageId, Steps<Progress>>,
    /// Sends from storage for which no handle has been given out.
    pub(crate) resumed: Vec<MessageId>,
    /// A reader that has acknowledged all, and waits.
    pub(crate) reader: Option<Waker>,
    /// The item that it has been woken for.
    pub(crate) next: Option<Item>,
    /// It has no handle any more, and stays only until it is saved.
    pub(crate) is_abandoned: bool,
    is_saving: bool,
    wrong_key: WrongKey,
}

impl Channels {
    /// Takes the channels' records out of `records`. They hold plaintext, which must not reach the
    /// client's recording.
    pub(crate) fn new(records: Option<&mut Vec<(Bytes, Bytes)>>) -> Self {
        let records =
            records.map(|all| all.extract_if(.., |(key, _)| channel::owns_key(key)).collect());
        Self { records, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub(crate) fn join(
        &mut self,
        now: Now,
        machine: &mut Machine,
        config: channel::Config,
        cipher: impl Cipher + 'static,
    ) -> Result<u64, JoinError> {
        let clashes = |other: &channel::Config| {
            other.topic() == config.topic()
                && (other.name() == config.name() || self.records.is_some())
        };
        if self.seats.values().any(|seat| clashes(seat.member.channel().config())) {
            return Err(JoinError::InUse);
        }
        let seed =
            u64::from_ne_bytes(keys::random().map_err(|error| JoinError::System(error.into()))?);
        let channel = match &self.records {
            Some(records) => Channel::restore(config, seed, now, records.clone())?,
            None => Channel::new(config, seed, now)?,
        };
        let resumed: Vec<_> = channel.pending_sends().cloned().collect();
        let seat = ChannelState {
            member: Member::join(now, machine, channel, cipher)?,
            deliveries: resumed.iter().map(|id| (id.clone(), Steps::default())).collect(),
            resumed,
            reader: None,
            next: None,
            is_abandoned: false,
            is_saving: false,
            wrong_key: WrongKey::default(),
        };
        self.count += 1;
        self.seats.insert(self.count, seat);
        Ok(self.count)
    }

    /// A seat is there for as long as it has a handle.
    pub(crate) fn get(&mut self, key: u64) -> &mut ChannelState {
        self.seats.get_mut(&key).expect("only an abandoned seat is removed")
    }

    /// Returns true if the notification was a channel's own business.
    pub(crate) fn handle_notification(&mut self, now: Now, notification: &Notification) -> bool {
        // Every member must see it: one channel's outcome makes room in the outbox for the others.
        let mut is_claimed = false;
        for seat in self.seats.values_mut() {
            is_claimed |= seat.member.handle_notification(now, notification);
        }
        is_claimed
    }

    /// Returns true if a send has reached its outcome, and so made room.
    pub(crate) fn drive(&mut self, now: Now, machine: &mut Machine) -> bool {
        let mut has_made_room = false;
        for seat in self.seats.values_mut() {
            seat.member.drive(now, machine);
            let has_left = seat.member.subscription().is_none();
            if seat.member.has_opened_any() {
                seat.wrong_key.handle_opened();
            }
            seat.wrong_key.handle_failures(seat.member.channel().stats().undecryptable);
            let channel = seat.member.channel_mut();
            while let Some((id, progress)) = channel.poll_progress() {
                has_made_room |= matches!(progress, Progress::Done(_));
                seat.deliveries
                    .get_mut(&id)
                    .into_iter()
                    .for_each(|steps| steps.push(progress.clone()));
            }
            if seat.reader.is_some() {
                seat.next = channel.poll_received();
                seat.reader
                    .take_if(|_| seat.next.is_some() || has_left)
                    .into_iter()
                    .for_each(Waker::wake);
            }
        }
        if self.records.is_none() {
            self.seats.retain(|_, seat| !seat.is_abandoned);
        }
        has_made_room
    }

    pub(crate) fn leave_all(&mut self, now: Now, machine: &mut Machine) {
        self.seats.values_mut().for_each(|seat| seat.member.leave(now, machine));
    }

    /// Call it only while nothing is being written.
    pub(crate) fn poll_save(&mut self) -> Batch {
        let mut all = Batch::new();
        self.seats.retain(|_, seat| {
            let batch = seat.member.channel_mut().poll_save();
            seat.is_saving = batch.is_some();
            all.extend(batch.into_iter().flatten());
            !seat.is_abandoned
        });
        for (key, value) in &all {
            let records = self.records.get_or_insert_default();
            match value {
                Some(value) => records.insert(key.clone(), value.clone()),
                None => records.remove(key),
            };
        }
        all
    }

    pub(crate) fn handle_saved(&mut self) {
        for seat in self.seats.values_mut() {
            if std::mem::take(&mut seat.is_saving) {
                seat.member.channel_mut().handle_saved();
            }
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.seats.values().filter_map(|seat| seat.member.poll_timeout()).min()
    }
}
