//! A client under any order of calls and across crashes, among peers whose responses may be
//! correct, wrong or malformed.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Duration;

use arbitrary::Result;
use waku_machine::proto::Bytes;
use waku_machine::record::Recording;
use waku_machine::relay::RelayCommand;
use waku_machine::{
    Changes, Client, Command, Config, Event, Interest, Item, Notification, Outgoing, Priority,
    Progress, Query, QueryId, SendId, SubscriptionId,
};

use crate::network::Network;
use crate::peers::Peers;
use crate::values::{
    CLUSTER, SHARDS, Script, address, content_topic, duration, few, payload, pubsub_topic, rarely,
    recent, timestamp,
};

const OUTBOX_MESSAGES: usize = 6;

pub(crate) type Disk = BTreeMap<Bytes, Bytes>;

/// The bytes are a script of settings and calls.
pub fn client(data: &[u8]) {
    let script = &mut Script::new(data);
    if let Ok((config, has_storage)) = settings(script) {
        Run::start(config, has_storage.then(Disk::new))
            .expect("an empty disk is sound")
            .play(script);
    }
}

pub(crate) fn config() -> Config {
    let network = waku_machine::Network::cluster(CLUSTER, SHARDS).with_max_message_size(1024);
    Config::new(network).peer(address(0)).dedup_capacity(1000).outbox_capacity(OUTBOX_MESSAGES, 600)
}

fn settings(script: &mut Script) -> Result<(Config, bool)> {
    let config = (1..=*script.choose(&[2, 2, 0, 1, 4])?)
        .fold(config(), |config, number| config.peer(address(number)))
        .pool_size(*script.choose(&[2, 1, 3])?)
        .max_connections(*script.choose(&[6, 1, 2])?)
        .retries(!rarely(script, 8)?)
        .confirmation(!rarely(script, 8)?)
        .restamping(!rarely(script, 8)?)
        .fixed_identity(rarely(script, 4)?)
        .own_messages(!rarely(script, 4)?)
        .relay(rarely(script, 3)?)
        .min_relay_peers(*script.choose(&[1, 2])?)
        .resends(!rarely(script, 8)?)
        .drop_rate(*script.choose(&[0.0, 0.0, 0.0, 0.5])?)
        .subscription_capacity(*script.choose(&[100, 2])?, 1000);
    Ok((config, script.arbitrary()?))
}

pub(crate) struct Run {
    client: Client,
    network: Network,
    peers: Peers,
    pub(crate) disk: Option<Disk>,
    /// The batch that the client has handed out, and that is not yet written to the disk.
    saving: Option<Changes>,
    pub(crate) recording: Vec<u8>,
    /// Sends that have had no outcome.
    sends: BTreeSet<SendId>,
    subscriptions: Vec<SubscriptionId>,
    queries: Vec<QueryId>,
    is_paused: bool,
    is_closed: bool,
}

impl Run {
    /// Starts a client. Returns `None` if it refuses the state that is on the disk.
    pub(crate) fn start(config: Config, disk: Option<Disk>) -> Option<Self> {
        Self::resume(config, disk, Network::new(), Peers::default())
    }

    fn resume(config: Config, disk: Option<Disk>, network: Network, peers: Peers) -> Option<Self> {
        let saved = disk.clone().map(Vec::from_iter);
        let client = Client::recorded(config, 1, network.now, saved).ok()?;
        Some(Self {
            sends: client.pending_sends().collect(),
            client,
            network,
            peers,
            disk,
            saving: None,
            recording: Vec::new(),
            subscriptions: Vec::new(),
            queries: Vec::new(),
            is_paused: false,
            is_closed: false,
        })
    }

    /// Follows the script, then shuts down and replays.
    pub(crate) fn play(mut self, script: &mut Script) -> Self {
        while !script.is_empty() && self.step(script).is_ok() {}

        self.client.shutdown(self.network.now, Duration::from_secs(1));
        for _ in 0..200 {
            self.drain();
            self.save();
            if self.is_closed {
                break;
            }
            self.run_next_timeout();
        }
        assert!(self.is_closed, "shutting down never ends");
        assert!(self.sends.is_empty(), "{:?} had no outcome", self.sends);

        let replay = Recording::open(self.recording.clone()).unwrap().replay().unwrap();
        assert_eq!(replay.divergence, None);
        self
    }

    fn step(&mut self, script: &mut Script) -> Result<()> {
        match script.int_in_range(0..=37)? {
            0..=7 => self.answer_all(script)?,
            8..=10 => self.run_next_timeout(),
            11 => self.network.wait(script)?,
            12 => self.client.handle_timeout(self.network.now),
            13..=15 => {
                let events = self.peers.initiate(&mut self.network, script)?;
                self.handle(events);
            }
            16 | 17 => {
                let event = self.network.arbitrary_event(script)?;
                self.handle(event);
            }
            18..=20 => self.send(script)?,
            21..=26 => self.receive(script)?,
            27 | 28 => self.history(script)?,
            29 | 30 => self.save(),
            31 => self.disrupt(script)?,
            32 | 33 => self.control(script)?,
            _ => {
                let event = self.peers.gossip(self.network.now.wall(), script)?;
                self.handle(event.map(Event::Relay));
            }
        }
        if !rarely(script, 16)? {
            self.drain();
        }
        Ok(())
    }

    fn handle(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.client.handle(self.network.now, event);
        }
    }

    fn run_next_timeout(&mut self) {
        self.network.wait_until(self.client.poll_timeout());
        self.client.handle_timeout(self.network.now);
        self.network.check_deadline(self.client.poll_timeout());
    }

    /// Completes every dial, and answers every request so far.
    fn answer_all(&mut self, script: &mut Script) -> Result<()> {
        while let Some(event) = self.network.connect() {
            self.handle([event]);
        }
        self.drain();
        let is_honest = !rarely(script, 4)?;
        for request in std::mem::take(&mut self.network.requests).into_values() {
            let now = self.network.now.wall();
            // An empty script gives only zeros, on which the peers are honest.
            let mut zeros = Script::new(&[]);
            let events =
                self.peers.respond(request, now, if is_honest { &mut zeros } else { script })?;
            self.handle(events);
        }
        Ok(())
    }

    fn drain(&mut self) {
        while let Some(command) = self.client.poll_command() {
            let is_traffic = matches!(
                command,
                Command::Dial { .. }
                    | Command::Open { .. }
                    | Command::Write { .. }
                    | Command::Relay(RelayCommand::Publish { .. })
            );
            assert!(!(self.is_paused && is_traffic), "{command:?} while paused");
            match command {
                Command::Relay(command) => self.peers.relay(command),
                command => self.network.carry_out(command),
            }
        }
        while let Some(notification) = self.client.poll_notification() {
            match notification {
                Notification::Delivery(id, progress) => {
                    assert!(self.sends.contains(&id), "{id:?} is {progress:?} after its outcome");
                    if matches!(progress, Progress::Done(_)) {
                        self.sends.remove(&id);
                    }
                }
                Notification::Closed => {
                    assert!(!self.is_closed, "the client closed twice");
                    self.is_closed = true;
                }
                _ => {}
            }
        }
        self.recording.extend(self.client.poll_recording().unwrap_or_default());
    }

    fn save(&mut self) {
        let written = self.saving.take();
        if let (Some(changes), Some(disk)) = (written, &mut self.disk) {
            for (key, value) in changes.iter() {
                match value {
                    Some(value) => disk.insert(key.clone(), value.clone()),
                    None => disk.remove(key),
                };
            }
            self.client.handle_saved(self.network.now);
        }
        self.saving = self.client.poll_save();
    }

    fn send(&mut self, script: &mut Script) -> Result<()> {
        let now = self.network.now;
        let message = Outgoing::new(content_topic(script)?, payload(script)?);
        let message = match script.int_in_range(0..=11)? {
            5 => message.priority(Priority::Low),
            6 => message.priority(Priority::High),
            7 => message.pubsub_topic(pubsub_topic(script)?),
            8 => message.ephemeral(true),
            9 => message.timestamp(timestamp(script, now.wall())?),
            10 => message.time_to_live(duration(script)?),
            11 => {
                let sends: Vec<_> = self.sends.iter().copied().collect();
                if let Some(id) = recent(script, &sends)? {
                    self.client.cancel(now, id);
                }
                return Ok(());
            }
            _ => message,
        };
        if let Ok(id) = self.client.send(now, message) {
            assert!(self.sends.insert(id), "{id:?} is reused");
            assert!(self.client.stats().outbox_messages <= OUTBOX_MESSAGES as u64);
        }
        Ok(())
    }

    fn receive(&mut self, script: &mut Script) -> Result<()> {
        let client = &mut self.client;
        let now = self.network.now;
        match (script.int_in_range(0..=11)?, recent(script, &self.subscriptions)?) {
            (0..=5, Some(id)) => {
                for _ in 0..script.int_in_range(1..=8)? {
                    if let Some(item) = client.poll_received(now, id) {
                        check(&item);
                    }
                }
            }
            (6, Some(id)) => client.acknowledge(now, id),
            (7, Some(id)) => drop(client.add_topics(now, id, few(script, content_topic)?)),
            (8, Some(id)) => client.remove_topics(now, id, few(script, content_topic)?),
            (9, Some(id)) => client.sync(now, id),
            (10, Some(id)) => client.unsubscribe(now, id),
            _ => {
                let interest = Interest::new(few(script, content_topic)?);
                let interest = match script.int_in_range(0..=5)? {
                    2 => Interest::everything_on(pubsub_topic(script)?),
                    3 => interest.pubsub_topic(pubsub_topic(script)?),
                    4 => interest.recovery(duration(script)?),
                    5 => interest.since(timestamp(script, now.wall())?),
                    _ => interest,
                };
                if let Ok(id) = client.subscribe(now, interest) {
                    self.subscriptions.push(id);
                }
            }
        }
        Ok(())
    }

    fn history(&mut self, script: &mut Script) -> Result<()> {
        let client = &mut self.client;
        let now = self.network.now;
        match (script.int_in_range(0..=7)?, recent(script, &self.queries)?) {
            (0..=4, Some(id)) => {
                if let Poll::Ready(Some(item)) = client.poll_history(now, id) {
                    check(&item);
                }
            }
            (5, Some(id)) => client.cancel_query(now, id),
            _ => {
                let query = Query::new(few(script, content_topic)?);
                let query = match script.int_in_range(0..=5)? {
                    1 => {
                        Query::by_hash(content_topic(script)?, few(script, |s| self.peers.hash(s))?)
                    }
                    2 => query.since(timestamp(script, now.wall())?),
                    3 => query.until(timestamp(script, now.wall())?),
                    4 => query.limit(script.int_in_range(0..=2)?),
                    5 => query.peer(address(script.int_in_range(0..=3)?).peer()),
                    _ => query,
                };
                if let Ok(id) = client.query(now, query.newest_first(script.arbitrary()?)) {
                    self.queries.push(id);
                }
            }
        }
        Ok(())
    }

    /// Makes one of the calls that control the client's connections and peers.
    fn control(&mut self, script: &mut Script) -> Result<()> {
        self.drain();
        let client = &mut self.client;
        let now = self.network.now;
        match script.int_in_range(0..=8)? {
            0 => {
                client.pause(now);
                self.is_paused = true;
            }
            1..=3 => {
                client.resume(now);
                self.is_paused = false;
            }
            4 => client.reconnect(now),
            5 => {
                let switches: u8 = script.arbitrary()?;
                client.set_metered(now, switches & 1 != 0);
                client.set_low_power(now, switches & 2 != 0);
            }
            6 => client.add_peer(now, address(script.int_in_range(0..=5)?)).unwrap(),
            7 => client.remove_peer(now, address(script.int_in_range(0..=5)?).peer()),
            _ => client.prepare(now, pubsub_topic(script)?),
        }
        Ok(())
    }

    /// Causes a network change, a shutdown, an inbound connection, a stray call or a crash.
    fn disrupt(&mut self, script: &mut Script) -> Result<()> {
        let now = self.network.now;
        match script.int_in_range(0..=9)? {
            0..=2 => self.client.network_changed(now),
            3 => self.client.shutdown(now, duration(script)?.min(Duration::from_secs(30))),
            4 => {
                let event = self.network.connect_inbound(script)?;
                self.handle([event]);
            }
            5 if self.saving.is_none() => self.client.handle_saved(now),
            _ => {
                // The client crashes, and restarts from what is on the disk.
                let config = self.client.config().clone();
                let mut network = Network::new();
                network.now = now + duration(script)?;
                *self = Self::resume(
                    config,
                    self.disk.take(),
                    network,
                    std::mem::take(&mut self.peers),
                )
                .expect("a client reads what it saved");
            }
        }
        Ok(())
    }
}

fn check(item: &Item) {
    if let Item::Gap(gap) = item {
        assert!(gap.start <= gap.end, "{gap:?} ends before it starts");
    }
}
