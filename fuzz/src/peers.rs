//! Fake service nodes for a client. The script decides how they misbehave, and on a script of zeros
//! they are honest.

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

#[derive(Debug, Default)]
pub(crate) struct Peers {
    /// Every message that any node knows, oldest first.
    messages: Vec<(PubsubTopic, WakuMessage)>,
    /// Publishes that have had no answer, oldest first.
    publishes: VecDeque<(PublishId, PubsubTopic, WakuMessage)>,
    relayed: u64,
    /// Relayed messages that have had no verdict, and whether each decodes.
    awaiting_verdict: BTreeMap<ReceivedId, bool>,
}

impl Peers {
    /// Answers a request of the client. Panics if the client's frame does not decode.
    pub(crate) fn respond(
        &mut self,
        Request { stream, protocol, frame }: Request,
        now: Timestamp,
        script: &mut Script,
    ) -> Result<Vec<Event>> {
        if frame.is_empty() && protocol != Protocol::Identify {
            // The client has opened the stream in advance, and has not written a request yet.
            return Ok(vec![Event::Opened { stream }]);
        }
        let mut events =
            vec![Event::Opened { stream }, Event::Written { stream, len: frame.len() }];
        let codes = [200, 200, 200, 200, 429, 505, 404, 503, 420, 300];
        let id = RequestId::new("r");
        let status = Status::from_code(*script.choose(&codes)?);
        let lightpush_response = lightpush::Response::refused(id.clone(), status, "");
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
                lightpush_response.to_frame()
            }
            Protocol::LightPushV2 => {
                self.publish(V2::<lightpush::Request>::decode(unframe(frame)).unwrap().0, script)?;
                V2(lightpush_response).to_frame()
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
        if !rarely(script, 4)? {
            events.push(Event::Ended { stream });
        }
        Ok(events)
    }

    /// A node opens a stream to the client, usually for a Filter push. Sometimes a message is only
    /// added to the Stores, and not pushed.
    pub(crate) fn initiate(
        &mut self,
        network: &mut Network,
        script: &mut Script,
    ) -> Result<Vec<Event>> {
        let choice = script.int_in_range(0..=7)?;
        if choice <= 2 {
            self.add_message(network.now.wall(), script)?;
        }
        let (protocol, bytes) = match (choice, recent(script, &self.messages)?) {
            (0, _) => return Ok(Vec::new()),
            (1..=5, Some((topic, message))) => {
                let mut push = filter::Push::new(topic, message);
                if choice == 5 {
                    push.pubsub_topic = None;
                }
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
                assert!(message.timestamp().is_some(), "a message left without a timestamp");
                self.publishes.push_back((id, topic, message));
            }
            RelayCommand::Verdict { id, verdict } => {
                let decodes =
                    self.awaiting_verdict.remove(&id).expect("one verdict for each message");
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
            self.add_message(now, script)?;
        }
        let Some((topic, message)) = recent(script, &self.messages)? else { return Ok(None) };
        let data = if rarely(script, 4)? { junk(script)? } else { message.to_bytes() };
        self.relayed += 1;
        let id = ReceivedId::new(self.relayed);
        let peer = peer(script.int_in_range(0..=3)?);
        self.awaiting_verdict.insert(id, WakuMessage::from_bytes(data.clone()).is_ok());
        Ok(Some(RelayEvent::Received { id, peer, topic, data }))
    }

    pub(crate) fn hash(&self, script: &mut Script) -> Result<MessageHash> {
        let known = recent(script, &self.messages)?.map(|(topic, message)| message.hash(&topic));
        Ok(known.unwrap_or(MessageHash::from_bytes([0; 32])))
    }

    fn add_message(&mut self, now: Timestamp, script: &mut Script) -> Result<()> {
        self.messages.push((pubsub_topic(script)?, message(script, now)?));
        Ok(())
    }

    fn publish(&mut self, request: lightpush::Request, script: &mut Script) -> Result<()> {
        assert!(request.message.timestamp().is_some(), "a message left without a timestamp");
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
        let ignores_query = rarely(script, 4)?;
        if ignores_query {
            self.add_message(now, script)?;
        }
        let times =
            query.time_start.unwrap_or(Timestamp::MIN)..=query.time_end.unwrap_or(Timestamp::MAX);
        let mut matches = Vec::new();
        for stored @ (topic, message) in &self.messages {
            let timestamp = message.timestamp().unwrap_or_default();
            let hash = message.hash(topic);
            let has_topics = query.pubsub_topic.as_ref() == Some(topic)
                && (query.content_topics.is_empty()
                    || query.content_topics.contains(message.content_topic()));
            if ignores_query
                || query.hashes.contains(&hash)
                || (has_topics && times.contains(&timestamp))
            {
                matches.push((timestamp, hash, stored));
            }
        }
        matches.sort_by_key(|(timestamp, hash, _)| (*timestamp, *hash));
        if !query.forward {
            matches.reverse();
        }
        let at_cursor = matches.iter().position(|(_, hash, _)| Some(*hash) == query.cursor);
        let rest = &matches[at_cursor.map_or(0, |index| index + 1)..];
        let page = &rest[..rest.len().min(*script.choose(&[3, 1, 100, 0])?)];
        let has_more = page.len() < rest.len();
        let cursor = if has_more { page.last().map(|(_, hash, _)| *hash) } else { None };
        let mut entries = Vec::new();
        for &(_, hash, stored) in page {
            entries.push(store::Entry::new(hash, query.include_data.then(|| stored.clone())));
        }
        if !query.forward {
            entries.reverse();
        }
        let cursor = if rarely(script, 8)? { Some(self.hash(script)?) } else { cursor };
        Ok(store::Response::page(query.id.clone(), entries, cursor))
    }
}

fn metadata(script: &mut Script) -> Result<Bytes> {
    let cluster = if rarely(script, 16)? { CLUSTER + 1 } else { CLUSTER };
    let first_shard = if rarely(script, 4)? { 1 } else { 0 };
    Ok(Metadata::new(cluster, first_shard..SHARDS).to_frame())
}
