//! A channel with small caps, under any calls, any messages, crashes and damaged storage.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::from_fn;

use arbitrary::Result;
use waku_machine::channel::{Arrival, Channel, Config, Failure, Item, MessageId, Progress};
use waku_machine::proto::cipher::{Sealed, Signer};
use waku_machine::proto::sds::{BloomFilter, Entry, Message};
use waku_machine::proto::{Bytes, MessageHash, Timestamp};
use waku_machine::{Instant, Now};

use crate::values::{Script, duration, few, junk, maybe, rarely, recent, timestamp};

const CAPACITY: usize = 4;
/// The longest history in a message, which is the most items that [`few`] gives.
const MAX_HISTORY: usize = 3;

fn config() -> Config {
    Config::new("t".parse().unwrap(), "c".parse().unwrap())
        .participant("me".parse().unwrap())
        .outbox_capacity(CAPACITY, 100)
        .inbox_capacity(CAPACITY, 100)
        .backlog_capacity(CAPACITY, 4000)
        .log_capacity(256, 4000)
}

struct Run {
    channel: Channel,
    now: Now,
    disk: Option<BTreeMap<Bytes, Bytes>>,
    /// Whether the script has damaged the storage, after which fewer invariants hold.
    is_damaged: bool,
    sent: Vec<MessageId>,
    /// The plaintexts that the channel has transmitted, which the script can feed back to it.
    transmitted: Vec<Bytes>,
    /// The sends that have had no outcome since the last restart.
    pending: BTreeSet<MessageId>,
    /// The messages that have been read since the last restart.
    read: BTreeSet<MessageId>,
}

/// The first byte says whether the channel has storage. The rest is a script of calls.
pub fn channel(data: &[u8]) {
    let script = &mut Script::new(data);
    let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
    let disk = script.arbitrary().unwrap_or(false).then(BTreeMap::new);
    let channel = match disk {
        Some(_) => Channel::restore(config(), 0, now, []).unwrap(),
        None => Channel::new(config(), 0, now).unwrap(),
    };
    let mut run = Run {
        channel,
        now,
        disk,
        is_damaged: false,
        sent: Vec::new(),
        transmitted: Vec::new(),
        pending: BTreeSet::new(),
        read: BTreeSet::new(),
    };
    while !script.is_empty() && run.step(script).is_ok() {
        let stats = run.channel.stats();
        assert!(stats.waiting.max(stats.missing).max(stats.pending) <= CAPACITY, "{stats:?}");
        // A full backlog, and every message that it waits for, can be released at once into an
        // inbox that is nearly full.
        assert!(stats.unread <= 3 * CAPACITY + MAX_HISTORY || run.is_damaged, "{stats:?}");
        assert!(stats.logged <= 256 && (stats.waiting == 0 || stats.missing > 0), "{stats:?}");
    }
    run.channel.close(run.now);
    run.poll_progress();
    assert!(run.pending.is_empty() && run.channel.poll_timeout().is_none());
}

impl Run {
    fn step(&mut self, script: &mut Script) -> Result<()> {
        let now = self.now;
        match script.int_in_range(0..=19)? {
            0..=6 => {
                let arrival = self.arrival(script)?;
                self.channel.handle(now, arrival);
            }
            7 | 8 => {
                if let Ok(id) = self.channel.send(now, junk(script)?) {
                    assert!(self.pending.insert(id.clone()));
                    self.sent.push(id);
                }
            }
            9 | 10 => {
                self.now = now + duration(script)?;
                self.channel.handle_timeout(self.now);
                assert!(self.channel.poll_timeout().is_none_or(|at| at > self.now.monotonic()));
            }
            11 => {
                for transmit in from_fn(|| self.channel.poll_transmit(now)) {
                    Message::from_bytes(transmit.plaintext().clone()).unwrap();
                    self.transmitted.push(transmit.plaintext().clone());
                }
                while self.channel.poll_fetch(now).is_some() {}
            }
            12 => {
                let id = self.id(script)?;
                let is_sent: bool = script.arbitrary()?;
                if is_sent {
                    self.channel.handle_sent(now, &id, MessageHash::from_bytes([1; 32]));
                } else {
                    self.channel.handle_failed(now, &id, Failure::Expired);
                }
            }
            13 => self.poll_progress(),
            14 | 15 => self.poll_received(script.arbitrary()?),
            16 => self.channel.set_connected(now, script.arbitrary()?),
            17 => self.save(),
            18 if rarely(script, 4)? => self.restart(script)?,
            19 if rarely(script, 32)? => self.channel.close(now),
            _ => {}
        }
        Ok(())
    }

    fn id(&self, script: &mut Script) -> Result<MessageId> {
        let ours = if rarely(script, 4)? { recent(script, &self.sent)? } else { None };
        Ok(ours.unwrap_or(script.int_in_range(0..=31)?.to_string().parse().unwrap()))
    }

    fn entry(&self, script: &mut Script) -> Result<Entry> {
        let mut entry = Entry::new(self.id(script)?);
        entry.hint = vec![1; *script.choose(&[0, 32, 5])?].into();
        Ok(entry)
    }

    fn arrival(&self, script: &mut Script) -> Result<Arrival> {
        let sender = script.choose(&["a", "b", "a", "me"])?.parse().unwrap();
        let mut message = Message::new("c".parse().unwrap(), sender, self.id(script)?);
        message.clock =
            *script.choose(&[Some(2), Some(1), Some(3), Some(0), Some(u64::MAX), None])?;
        message.history = few(script, |script| self.entry(script))?;
        message.content = vec![1; *script.choose(&[1, 1, 0, 90, 2000])?].into();
        if rarely(script, 4)? {
            let mut filter = BloomFilter::default();
            filter.insert(&self.id(script)?);
            message.filter = filter.as_bytes().to_vec().into();
            message.repair_requests = few(script, |script| self.entry(script))?;
        }
        let mut arrival = Arrival::new(match script.int_in_range(0..=15)? {
            14 => recent(script, &self.transmitted)?.unwrap_or_default(),
            15 => junk(script)?,
            _ => message.to_bytes(),
        });
        if let Some(timestamp) = maybe(script, |script| timestamp(script, self.now.wall()))? {
            arrival = arrival.stamp(timestamp).signed(Signer::new(b"k"), Sealed::new("sealed", 1));
        }
        Ok(arrival.recovered(rarely(script, 4)?))
    }

    fn poll_progress(&mut self) {
        for (id, progress) in from_fn(|| self.channel.poll_progress()) {
            assert!(self.pending.contains(&id), "{progress:?} follows an outcome");
            if let Progress::Done(_) = progress {
                self.pending.remove(&id);
            }
        }
    }

    fn poll_received(&mut self, acknowledges: bool) {
        // A full log forgets ids, so a message may then be delivered twice.
        let remembers_all = self.channel.stats().logged < 256 && !self.is_damaged;
        for item in from_fn(|| self.channel.poll_received()) {
            if let Item::Message(message) = item
                && message.clock().is_some()
            {
                let is_new = self.read.insert(message.id().clone());
                assert!(is_new || !remembers_all);
            }
        }
        if acknowledges {
            self.channel.acknowledge();
        }
    }

    fn save(&mut self) {
        for (key, value) in self.channel.poll_save().into_iter().flatten() {
            let disk = self.disk.as_mut().expect("only a channel with storage saves");
            match value {
                Some(value) => disk.insert(key, value),
                None => disk.remove(&key),
            };
        }
        self.channel.handle_saved();
    }

    fn restart(&mut self, script: &mut Script) -> Result<()> {
        let Some(mut disk) = self.disk.clone() else { return Ok(()) };
        let keys: Vec<_> = disk.keys().cloned().collect();
        if !keys.is_empty() && rarely(script, 3)? {
            self.is_damaged = true;
            let key = script.choose(&keys)?;
            match script.int_in_range(0..=2)? {
                0 => disk.remove(key),
                1 => disk.insert(key.clone(), disk[script.choose(&keys)?].clone()),
                _ => disk.insert(key.clone(), [&disk[key][..], &junk(script)?].concat().into()),
            };
        }
        match Channel::restore(config(), script.len() as u64, self.now, disk.clone()) {
            Ok(channel) => {
                self.channel = channel;
                self.disk = Some(disk);
            }
            Err(_) if self.is_damaged => return Ok(()),
            Err(error) => panic!("{error}"),
        }
        self.pending = self.channel.pending_sends().cloned().collect();
        self.read.clear();
        Ok(())
    }
}
