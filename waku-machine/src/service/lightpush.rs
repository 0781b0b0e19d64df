//! LightPush's service side, versions 3 and 2: what is published, and what the sender is told.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use waku_proto::lightpush::{Request, Response, V2};
use waku_proto::{
    Bytes, DecodeError, Protocol, PubsubTopic, RequestId, Status, Timestamp, TopicError,
    WakuMessage, Wire,
};

use crate::boundary::{ConnectionId, StreamId};
use crate::network::Network;
use crate::relay::{PublishError, PublishId};

/// The most requests that may wait for gossipsub's result. An adapter answers at once, so this is
/// reached only if it stalls.
const MAX_PENDING: usize = 4096;

/// A valid message from a LightPush request, ready for gossipsub.
#[derive(Debug)]
pub(super) struct Publication {
    pub(super) id: PublishId,
    pub(super) topic: PubsubTopic,
    pub(super) data: Bytes,
}

/// A request whose response waits for gossipsub's result.
#[derive(Debug)]
struct Pending {
    stream: StreamId,
    protocol: Protocol,
    request_id: RequestId,
    topic: PubsubTopic,
}

#[derive(Debug, Default)]
pub(super) struct LightPush {
    pending: BTreeMap<PublishId, Pending>,
    published: u64,
}

impl LightPush {
    /// Checks a request. Returns the message to publish, or else the response frame that refuses
    /// it.
    pub(super) fn handle_frame(
        &mut self,
        now: Timestamp,
        network: &Network,
        stream: StreamId,
        protocol: Protocol,
        frame: Bytes,
    ) -> Result<Publication, Bytes> {
        let Request { id: request_id, pubsub_topic, mut message, .. } = decode(protocol, frame)?;
        let refuse = |status, why| refusal(protocol, request_id.clone(), status, why);
        if self.pending.len() >= MAX_PENDING {
            return Err(refuse(Status::Unavailable, "relay is busy".into()));
        }
        let topic =
            route(network, pubsub_topic, &message).map_err(|(status, why)| refuse(status, why))?;
        if message.timestamp().is_none() {
            message = message.with_timestamp(now);
        }
        let data = message.to_bytes();
        let limit = network.max_message_size();
        if data.len() > limit {
            let why = format!("Message size exceeded maximum of {limit} bytes");
            return Err(refuse(Status::InvalidMessage, why));
        }
        self.published += 1;
        let id = PublishId(self.published);
        self.pending.insert(id, Pending { stream, protocol, request_id, topic: topic.clone() });
        Ok(Publication { id, topic, data })
    }

    /// Turns gossipsub's result into a response, and returns it with the stream that waits for it.
    /// `is_whole_network` tells whether this node alone serves everyone on a topic, in which case a
    /// message that reached no relay peer still counts as published.
    pub(super) fn handle_published(
        &mut self,
        id: PublishId,
        result: Result<u32, PublishError>,
        is_whole_network: impl FnOnce(&PubsubTopic) -> bool,
    ) -> Option<(StreamId, Bytes)> {
        let Pending { stream, protocol, request_id, topic } = self.pending.remove(&id)?;
        let refuse = |status, why: &str| refusal(protocol, request_id.clone(), status, why.into());
        let frame = match result {
            Ok(peers @ 1..) => encode(protocol, Response::relayed(request_id, peers)),
            // nwaku's client reads a count of 0 as a failure.
            _ if is_whole_network(&topic) => encode(protocol, Response::relayed(request_id, 1)),
            Err(PublishError::TooLarge) => {
                refuse(Status::InvalidMessage, "Message size exceeded maximum of a relay frame")
            }
            Err(PublishError::Congested) => refuse(Status::Unavailable, "relay is busy"),
            // nwaku does not tell a duplicate from a lack of peers.
            _ if protocol == Protocol::LightPushV2 => refuse(Status::NoPeers, ""),
            _ => refuse(Status::NoPeers, "No peers for topic, skipping publish"),
        };
        Some((stream, frame))
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.pending.retain(|_, pending| pending.stream.connection() != connection);
    }

    pub(super) fn too_many_requests(protocol: Protocol) -> Bytes {
        let why = match protocol {
            Protocol::LightPushV2 => "",
            _ => "Request rejected due to too many requests",
        };
        refusal(protocol, RequestId::new("N/A"), Status::TooManyRequests, why.into())
    }
}

/// Decodes a request, or returns the response frame that refuses it.
fn decode(protocol: Protocol, frame: Bytes) -> Result<Request, Bytes> {
    let (request, unknown_id) = match protocol {
        Protocol::LightPushV2 => (V2::<Request>::decode(frame).map(|V2(request)| request), ""),
        _ => (Request::decode(frame), "N/A"),
    };
    request.map_err(|error| {
        let why = match error {
            DecodeError::Missing("request") => "empty_request_body_failure".into(),
            error => format!("decode_rpc_failure: {error}"),
        };
        refusal(protocol, RequestId::new(unknown_id), Status::BadRequest, why)
    })
}

/// The pubsub topic for a request, or the status and description with which to refuse it.
fn route(
    network: &Network,
    named: Option<PubsubTopic>,
    message: &WakuMessage,
) -> Result<PubsubTopic, (Status, String)> {
    match named {
        Some(topic) if topic.as_str().trim().is_empty() => {
            Err((Status::BadRequest, "topic must not be empty".into()))
        }
        Some(topic) => Ok(topic),
        None => network.route(message.content_topic()).map_err(|error| match error {
            TopicError::Generation(_) => (Status::InternalError, format!("{error}")),
            _ => (Status::InvalidMessage, format!("{error}")),
        }),
    }
}

fn refusal(protocol: Protocol, id: RequestId, status: Status, why: String) -> Bytes {
    encode(protocol, Response::refused(id, status, why))
}

fn encode(protocol: Protocol, response: Response) -> Bytes {
    if protocol == Protocol::LightPushV2 { V2(response).to_frame() } else { response.to_frame() }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::properties::seeded;

    fn stream(connection: u64, number: u64) -> StreamId {
        StreamId::inbound(ConnectionId::inbound(connection), number)
    }

    /// The status of a response frame, which must be short enough for a length prefix of one byte.
    fn status(frame: Bytes) -> Status {
        Response::decode(frame.slice(1..)).unwrap().status
    }

    fn submit(service: &mut LightPush, on: StreamId, topic: &str) -> Result<Publication, Status> {
        let message = WakuMessage::new(topic.parse().unwrap(), "");
        let mut request = Request::new(RequestId::new("r"), "x".parse().unwrap(), message);
        request.pubsub_topic = None;
        let frame = request.to_frame().slice(1..);
        let network = Network::cluster(1, 8);
        service
            .handle_frame(Timestamp::default(), &network, on, Protocol::LightPushV3, frame)
            .map_err(status)
    }

    #[test]
    fn missing_pubsub_topic_is_derived() {
        let route = |topic| submit(&mut LightPush::default(), stream(1, 1), topic).map(|p| p.topic);
        assert_eq!(route("/toychat/2/huilong/proto"), Ok("/waku/2/rs/1/3".parse().unwrap()));
        assert_eq!(route("/1/a/1/b/c"), Err(Status::InternalError));
    }

    #[test]
    fn stalled_relay_makes_the_node_unavailable() {
        let mut service = LightPush::default();
        assert!((0..MAX_PENDING).all(|_| submit(&mut service, stream(1, 1), "/a/1/b/c").is_ok()));
        assert_eq!(
            submit(&mut service, stream(1, 1), "/a/1/b/c").unwrap_err(),
            Status::Unavailable
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_request_gets_its_own_result_once(
            closed in 0..3u64,
            results in vec(
                (0..8usize, select(&[
                    (Ok(2), 200),
                    (Ok(0), 505),
                    (Err(PublishError::NoPeers), 505),
                    (Err(PublishError::Duplicate), 505),
                    (Err(PublishError::TooLarge), 420),
                    (Err(PublishError::Congested), 503),
                ])),
                0..20,
            ),
        ) {
            let mut service = LightPush::default();
            let streams = [0, 1, 2, 3, 4, 5, 6, 7].map(|n| stream(n % 2, n));
            let ids = streams.map(|on| submit(&mut service, on, "/a/1/b/c").unwrap().id);
            let closed = ConnectionId::inbound(closed);
            service.handle_closed(closed);
            let mut waiting = streams.map(|on| (on.connection() != closed).then_some(on));
            for (which, (result, code)) in results {
                let answer = service.handle_published(ids[which], result, |_| false);
                let answer = answer.map(|(on, frame)| (on, status(frame).code()));
                prop_assert_eq!(answer, waiting[which].take().map(|on| (on, code)));
            }
        }
    }
}
