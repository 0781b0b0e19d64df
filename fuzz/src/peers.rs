//! What service nodes say to a client. On a script of zeros they are honest.

use std::collections::{BTreeMap, VecDeque};

use arbitrary::Result;
use waku_machine::Event;
use waku_machine::proto::identify::Identify;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, MessageHash, Protocol, PubsubTopic, RequestId, Status, Timestamp, WakuMessage, Wire,
    filter, lightpush, store,
};
use waku_machine::relay::{PublishError, PublishId, ReceivedId, RelayCommand, RelayEvent, Verdict};

use crate::network::{Network, Request, pieces};
use crate::values::{
    CLUSTER, SHARDS, Script, junk, message, peer, pubsub_topic, rarely, recent, unframe,
};

/// Every message that any node knows, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Peers {
    messages: Vec<(PubsubTopic, WakuMessage)>,
    /// Publishes that have had no answer, oldest first.
    publishes: VecDeque<(PublishId, PubsubTopic, WakuMessage)>,
    relayed: u64,
    /// Relayed messages that have had no verdict, and whether each decodes.
    held: BTreeMap<ReceivedId, bool>,
}

impl Peers {
    /// The client's own frames must always decode.
    pub(crate) fn respond(
        &mut self,
        Request { stream, protocol, frame }: Request,
        now: Timestamp,
        script: &mut Script,
    ) -> Result<Vec<Event>> {
        if frame.is_empty() && protocol != Protocol::Identify {
            // It was opened ahead of its request.
            return Ok(vec![Event::Opened { stream }]);
        }
        let mut events =
            vec![Event::Opened { stream }, Event::Written { stream, len: frame.len() }];
        let codes = [200, 200, 200, 200, 429, 505, 404, 503, 420, 300];
        let (id, status) = (RequestId::new("r"), Status::from_code(*script.choose(&codes)?));
        let pushed = lightpush::Response::refused(id.clone(), status, "");
        let response = match protocol {
            Protocol::Identify => {
                let missing =
                    script.choose(&[None, Some(Protocol::LightPushV3), Some(Protocol::Store)])?;
                let offered = Protocol::ALL.iter().filter(|it| Some(**it) != *missing);
                Identify::new(Bytes::new(), offered).to_frame()
            }
            Protocol::Metadata => metadata(script)?,
            Protocol::LightPushV3 => {
                self.publish(lightpush::Request::decode(unframe(frame)).unwrap(), script)?;
                pushed.to_frame()
            }
            Protocol::LightPushV2 => {
                self.publish(V2::<lightpush::Request>::decode(unframe(frame)).unwrap().0, script)?;
                V2(pushed).to_frame()
            }
            Protocol::FilterSubscribe => {
                filter::Request::decode(unframe(frame)).unwrap();
                filter::Response::new(id, status, "").to_frame()
            }
            Protocol::Store => {
                let mut page =
                    self.page(&store::Request::decode(unframe(frame)).unwrap(), now, script)?;
                page.status = status;
                page.to_frame()
            }
            _ => frame,
        };
        if !rarely(script, 8)? {
            events.extend(pieces(script, stream, response)?);
        }
        events.extend((!rarely(script, 4)?).then_some(Event::Ended { stream }));
        Ok(events)
    }

    /// A node opens a stream, mostly to push; or a message is published and not pushed.
    pub(crate) fn speak(
        &mut self,
        network: &mut Network,
        script: &mut Script,
    ) -> Result<Vec<Event>> {
        let choice = script.int_in_range(0..=7)?;
        if choice <= 2 {
            self.invent(network.now.wall(), script)?;
        }
        let (protocol, bytes) = match (choice, recent(script, &self.messages)?) {
            (0, _) => return Ok(Vec::new()),
            (1..=5, Some((topic, message))) => {
                let mut push = filter::Push::new(topic, message);
                push.pubsub_topic.take_if(|_| choice == 5);
                (Protocol::FilterPush, push.to_frame())
            }
            (6, _) => (Protocol::Metadata, metadata(script)?),
            _ => (*script.choose(Protocol::ALL)?, junk(script)?),
        };
        network.send(script, protocol, bytes)
    }

    pub(crate) fn relay(&mut self, command: RelayCommand) {
        match command {
            RelayCommand::Publish { id, topic, data } => {
                let message = WakuMessage::from_bytes(data).unwrap();
                assert!(message.timestamp().is_some(), "a message left without a stamp");
                self.publishes.push_back((id, topic, message));
            }
            RelayCommand::Verdict { id, verdict } => {
                let decodes = self.held.remove(&id).expect("one verdict for each message");
                assert!(decodes || verdict != Verdict::Accept, "junk is forwarded");
            }
            _ => {}
        }
    }

    /// Gossipsub answers a publish, reports a mesh, or brings a message.
    pub(crate) fn gossip(
        &mut self,
        now: Timestamp,
        script: &mut Script,
    ) -> Result<Option<RelayEvent>> {
        let choice = script.int_in_range(0..=7)?;
        if choice <= 2
            && let Some((id, topic, message)) = self.publishes.pop_front()
        {
            let results =
                [Ok(1), Ok(1), Ok(0), Err(PublishError::NoPeers), Err(PublishError::Duplicate)];
            if choice == 0 && !self.messages.contains(&(topic.clone(), message.clone())) {
                self.messages.push((topic, message));
            }
            return Ok(Some(RelayEvent::Published { id, result: *script.choose(&results)? }));
        }
        if choice <= 4 {
            let peers = *script.choose(&[2, 1, 0, usize::MAX])?;
            return Ok(Some(RelayEvent::Mesh { topic: pubsub_topic(script)?, peers }));
        }
        if choice == 5 {
            self.invent(now, script)?;
        }
        let Some((topic, message)) = recent(script, &self.messages)? else { return Ok(None) };
        let data = if rarely(script, 4)? { junk(script)? } else { message.to_bytes() };
        self.relayed += 1;
        let (id, peer) = (ReceivedId::new(self.relayed), peer(script.int_in_range(0..=3)?));
        self.held.insert(id, WakuMessage::from_bytes(data.clone()).is_ok());
        Ok(Some(RelayEvent::Received { id, peer, topic, data }))
    }

    pub(crate) fn hash(&self, script: &mut Script) -> Result<MessageHash> {
        let known = recent(script, &self.messages)?.map(|(topic, message)| message.hash(&topic));
        Ok(known.unwrap_or(MessageHash::from_bytes([0; 32])))
    }

    fn invent(&mut self, now: Timestamp, script: &mut Script) -> Result<()> {
        self.messages.push((pubsub_topic(script)?, message(script, now)?));
        Ok(())
    }

    fn publish(&mut self, request: lightpush::Request, script: &mut Script) -> Result<()> {
        assert!(request.message.timestamp().is_some(), "a message left without a stamp");
        let published = (request.pubsub_topic.unwrap(), request.message);
        if !rarely(script, 3)? && !self.messages.contains(&published) {
            self.messages.push(published);
        }
        Ok(())
    }

    fn page(
        &mut self,
        query: &store::Request,
        now: Timestamp,
        script: &mut Script,
    ) -> Result<store::Response> {
        let is_careless = rarely(script, 4)?;
        if is_careless {
            self.invent(now, script)?;
        }
        let times =
            query.time_start.unwrap_or(Timestamp::MIN)..=query.time_end.unwrap_or(Timestamp::MAX);
        let keyed = self
            .messages
            .iter()
            .map(|it| (it.1.timestamp().unwrap_or_default(), it.1.hash(&it.0), it));
        let mut matches: Vec<_> = keyed
            .filter(|(stamp, hash, (topic, message))| {
                is_careless
                    || query.hashes.contains(hash)
                    || query.pubsub_topic.as_ref() == Some(topic)
                        && (query.content_topics.is_empty()
                            || query.content_topics.contains(message.content_topic()))
                        && times.contains(stamp)
            })
            .collect();
        matches.sort_by_key(|(stamp, hash, _)| (*stamp, *hash));
        if !query.forward {
            matches.reverse();
        }
        let done = matches.iter().position(|(_, hash, _)| Some(*hash) == query.cursor);
        let rest = &matches[done.map_or(0, |index| index + 1)..];
        let page = &rest[..rest.len().min(*script.choose(&[3, 1, 100, 0])?)];
        let cursor = page.last().filter(|_| page.len() < rest.len()).map(|(_, hash, _)| *hash);
        let entry = |&(_, hash, data): &(_, _, &(_, _))| {
            store::Entry::new(hash, query.include_data.then(|| (*data).clone()))
        };
        let mut entries: Vec<_> = page.iter().map(entry).collect();
        if !query.forward {
            entries.reverse();
        }
        let cursor = if rarely(script, 8)? { Some(self.hash(script)?) } else { cursor };
        Ok(store::Response::page(query.id.clone(), entries, cursor))
    }
}

fn metadata(script: &mut Script) -> Result<Bytes> {
    let cluster = CLUSTER + u16::from(rarely(script, 16)?);
    Ok(Metadata::new(cluster, u16::from(rarely(script, 4)?)..SHARDS).to_frame())
}
