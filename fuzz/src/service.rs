//! A service node under any order of calls, with requests that are good, bad and damaged.

use std::time::Duration;

use arbitrary::Result;
use waku_machine::Event;
use waku_machine::proto::filter::Action;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, MessageHash, Protocol, RequestId, Wire, filter, lightpush, store,
};
use waku_machine::relay::{PublishError, PublishId, ReceivedId, RelayCommand, RelayEvent};
use waku_machine::service::{Node, NodeConfig, RateLimit};

use crate::network::{Network, Request, pieces};
use crate::values::{
    CLUSTER, SHARDS, Script, address, content_topic, few, junk, maybe, message, peer, pubsub_topic,
    rarely, recent, timestamp,
};

/// The bytes are a script of settings and calls.
pub fn service(data: &[u8]) {
    let _ = run(&mut Script::new(data));
}

struct Run {
    node: Node,
    network: Network,
    publishes: Vec<PublishId>,
    hashes: Vec<MessageHash>,
    verdicts_due: usize,
}

fn run(script: &mut Script) -> Result<()> {
    let routing = waku_machine::Network::cluster(CLUSTER, SHARDS).with_max_message_size(1024);
    let limit = RateLimit::new(*script.choose(&[100, 2])?, Duration::from_secs(1));
    let config = NodeConfig::new(routing)
        .peer(address(0))
        .standalone(script.arbitrary()?)
        .serve(Protocol::Store, !rarely(script, 8)?)
        .peer_rate_limit(*script.choose(Protocol::ALL)?, limit)
        .shared_rate_limit(*script.choose(Protocol::ALL)?, limit)
        .max_connections(5)
        .max_subscribers(2)
        .archive_capacity(12, 1500);
    let network = Network::new();
    let node = Node::new(config, script.arbitrary::<u8>()?.into(), network.now).unwrap();
    let mut run = Run { node, network, publishes: Vec::new(), hashes: Vec::new(), verdicts_due: 0 };
    while !script.is_empty() {
        run.drain();
        for event in run.step(script)? {
            run.node.handle(run.network.now, event);
        }
    }
    // The node must close the connections of peers that stay silent.
    run.network.now = run.network.now + Duration::from_secs(3600);
    for _ in 0..2 {
        run.node.handle_timeout(run.network.now);
        run.drain();
        run.network.now = run.network.now + Duration::from_secs(3600);
    }
    assert!(run.network.open.is_empty(), "{:?} stayed open", run.network.open);
    Ok(())
}

impl Run {
    fn drain(&mut self) {
        while let Some(command) = self.node.poll_command() {
            self.network.carry_out(command);
        }
        while let Some(command) = self.node.poll_relay() {
            match command {
                RelayCommand::Publish { id, data, .. } => {
                    assert!(data.len() <= self.node.config().network().max_message_size());
                    self.publishes.push(id);
                }
                RelayCommand::Verdict { .. } => self.verdicts_due -= 1,
                _ => {}
            }
        }
        assert_eq!(self.verdicts_due, 0);
    }

    fn step(&mut self, script: &mut Script) -> Result<Vec<Event>> {
        let choice = script.int_in_range(0..=15)?;
        match choice {
            0..=6 => {
                let (protocol, frame) = self.request(script)?;
                return self.network.send(script, protocol, frame);
            }
            7 => return Ok(vec![self.network.connect_inbound(script)?]),
            8 => return Ok(self.network.connect().into_iter().collect()),
            9 => return Ok(self.network.arbitrary_event(script)?.into_iter().collect()),
            10 => return self.respond(script),
            11 | 12 => self.relay(script)?,
            13 => self.network.wait_until(self.node.poll_timeout()),
            14 => self.network.wait(script)?,
            _ => {}
        }
        if choice == 13 || choice == 15 {
            self.node.handle_timeout(self.network.now);
            self.network.check_deadline(self.node.poll_timeout());
        }
        Ok(Vec::new())
    }

    /// Answers every request of the node, and takes its pushes.
    fn respond(&mut self, script: &mut Script) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        while let Some((_, Request { stream, protocol, frame })) = self.network.requests.pop_first()
        {
            events.push(Event::Written { stream, len: frame.len() });
            match protocol {
                Protocol::FilterPush => events.push(Event::Ended { stream }),
                // Echoing the node's Metadata request or ping makes a valid response.
                _ => events.extend(pieces(script, stream, frame)?),
            }
        }
        Ok(events)
    }

    fn relay(&mut self, script: &mut Script) -> Result<()> {
        let topic = pubsub_topic(script)?;
        let event = match (script.int_in_range(0..=4)?, recent(script, &self.publishes)?) {
            (0, _) => RelayEvent::Mesh { topic, peers: script.int_in_range(0..=1)? },
            (1 | 2, Some(id)) => {
                let errors =
                    [PublishError::NoPeers, PublishError::TooLarge, PublishError::Congested];
                let error = maybe(script, |script| script.choose(&errors).copied())?;
                RelayEvent::Published { id, result: error.map_or(Ok(1), Err) }
            }
            _ => {
                let message = message(script, self.network.now.wall())?;
                self.hashes.push(message.hash(&topic));
                let data = if rarely(script, 8)? { junk(script)? } else { message.to_bytes() };
                self.verdicts_due += 1;
                let id = ReceivedId::new(self.hashes.len() as u64);
                RelayEvent::Received { id, peer: peer(0), topic, data }
            }
        };
        self.node.handle_relay(self.network.now, event);
        Ok(())
    }

    fn request(&mut self, script: &mut Script) -> Result<(Protocol, Bytes)> {
        let id = RequestId::new("r");
        let now = self.network.now.wall();
        let topic = pubsub_topic(script)?;
        Ok(match script.int_in_range(0..=9)? {
            0..=2 => {
                use Action::{Ping, Subscribe, Unsubscribe, UnsubscribeAll};
                let action =
                    script.choose(&[Subscribe, Subscribe, Ping, Unsubscribe, UnsubscribeAll])?;
                let request = filter::Request::new(id, *action);
                let request = request.with_topics(topic, few(script, content_topic)?);
                (Protocol::FilterSubscribe, request.to_frame())
            }
            version @ 3..=5 => {
                let mut request = lightpush::Request::new(id, topic.clone(), message(script, now)?);
                self.hashes.push(request.message.hash(&topic));
                request.pubsub_topic = (!rarely(script, 4)?).then_some(topic);
                match version {
                    5 => (Protocol::LightPushV2, V2(request).to_frame()),
                    _ => (Protocol::LightPushV3, request.to_frame()),
                }
            }
            6 | 7 => {
                let hash = |script: &mut Script| {
                    Ok(recent(script, &self.hashes)?.unwrap_or(MessageHash::from_bytes([0; 32])))
                };
                let mut query = store::Request::new(id);
                query.include_data = script.arbitrary()?;
                query.forward = script.arbitrary()?;
                query.pubsub_topic = script.arbitrary::<bool>()?.then_some(topic);
                query.content_topics =
                    maybe(script, |s| few(s, content_topic))?.unwrap_or_default();
                query.time_start = maybe(script, |script| timestamp(script, now))?;
                query.time_end = maybe(script, |script| timestamp(script, now))?;
                query.hashes = maybe(script, |script| few(script, hash))?.unwrap_or_default();
                query.cursor = maybe(script, hash)?;
                query.limit = *script.choose(&[None, Some(0), Some(1), Some(u64::MAX)])?;
                (Protocol::Store, query.to_frame())
            }
            8 => (Protocol::Metadata, Metadata::new(CLUSTER, []).to_frame()),
            _ => (*script.choose(Protocol::ALL)?, junk(script)?),
        })
    }
}
