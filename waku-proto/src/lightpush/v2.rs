//! LightPush version 2, which reports failures as free text.

use alloc::format;
use alloc::string::String;

use bytes::Bytes;

use super::{Request, Response};
use crate::{DecodeError, RequestId, Status, Wire, message, wire};

/// What nwaku and go-waku write in `info`, and the version 3 status that means the same. The first
/// phrase for each status is the one that we write.
const PHRASES: &[(&str, Status)] = &[
    ("TOO_MANY_REQUESTS", Status::TooManyRequests),
    ("exceeds the rate limit", Status::TooManyRequests),
    ("not_published_to_any_peer", Status::NoPeers),
    ("Message size exceeded maximum of", Status::InvalidMessage),
    ("RLN validation failed", Status::InvalidMessage),
    ("signed shard validation failed", Status::InvalidMessage),
    ("decode_rpc_failure", Status::BadRequest),
    ("empty_request_body_failure", Status::BadRequest),
    ("invalid request:", Status::BadRequest),
    // nwaku 0.36 goes on with "-v2 proof", and earlier ones with " proof".
    ("could not generate rln", Status::NoProof),
    ("could not get new message id", Status::NoProof),
];

/// A [`Request`] or [`Response`] in the encoding of version 2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct V2<T>(pub T);

#[derive(Clone, PartialEq, prost::Message)]
struct Envelope {
    #[prost(string, optional, tag = "1")]
    id: Option<String>,
    #[prost(message, optional, tag = "2")]
    request: Option<RawRequest>,
    #[prost(message, optional, tag = "3")]
    response: Option<RawResponse>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawRequest {
    #[prost(string, optional, tag = "1")]
    pubsub_topic: Option<String>,
    #[prost(message, optional, tag = "2")]
    message: Option<message::Raw>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawResponse {
    #[prost(bool, required, tag = "1")]
    is_success: bool,
    #[prost(string, optional, tag = "2")]
    info: Option<String>,
}

impl Wire for V2<Request> {
    fn to_frame(&self) -> Bytes {
        let Request { id, pubsub_topic, message } = &self.0;
        let pubsub_topic = pubsub_topic.as_ref().map(|topic| topic.as_str().into());
        let request = Some(RawRequest { pubsub_topic, message: Some(message.into()) });
        wire::frame(&Envelope { id: Some(id.0.clone()), request, response: None })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let envelope: Envelope = wire::parse(frame)?;
        let raw = envelope.request.ok_or(DecodeError::Missing("request"))?;
        let pubsub_topic = raw.pubsub_topic.ok_or(DecodeError::Missing("pubsub_topic"))?.parse()?;
        let message = message::Raw::strict(raw.message)?;
        Ok(Self(Request::new(RequestId::required(envelope.id)?, pubsub_topic, message)))
    }
}

impl Wire for V2<Response> {
    fn to_frame(&self) -> Bytes {
        let Response { id, status, description, .. } = &self.0;
        let description = description.as_deref().unwrap_or_default();
        // Version 2 has no status code, so `info` must contain a phrase that implies the status.
        let info = match PHRASES.iter().find(|(_, meaning)| meaning == status) {
            _ if status.is_success() => "OK".into(),
            Some((phrase, _)) if description.is_empty() => (*phrase).into(),
            Some((phrase, _)) if failure_status(description) != *status => {
                format!("{phrase}: {description}")
            }
            _ => description.into(),
        };
        let response = Some(RawResponse { is_success: status.is_success(), info: Some(info) });
        wire::frame(&Envelope { id: Some(id.0.clone()), request: None, response })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let envelope: Envelope = wire::parse(frame)?;
        let RawResponse { is_success, info } =
            envelope.response.ok_or(DecodeError::Missing("response"))?;
        let status =
            if is_success { Status::Ok } else { failure_status(info.as_deref().unwrap_or("")) };
        let id = RequestId(envelope.id.unwrap_or_default());
        Ok(Self(Response { id, status, description: info, relay_peer_count: None }))
    }
}

/// The status that the `info` of a failed request implies.
fn failure_status(info: &str) -> Status {
    let known = PHRASES.iter().find(|(phrase, _)| info.contains(phrase));
    known.map_or(Status::InternalError, |(_, status)| *status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusal_keeps_its_meaning_whatever_its_description() {
        for (_, status) in PHRASES {
            let frame = V2(Response::refused(RequestId::new("1"), *status, "no")).to_frame();
            assert_eq!(V2::<Response>::decode(frame.slice(1..)).unwrap().0.status, *status);
        }
    }

    #[test]
    fn node_that_cannot_prove_for_us_is_understood_in_both_wordings() {
        for info in ["could not generate rln proof", "could not generate rln-v2 proof: not set"] {
            assert_eq!(failure_status(info), Status::NoProof);
        }
    }

    #[test]
    fn unknown_info_is_the_peers_fault() {
        assert_eq!(failure_status("no waku relay found"), Status::InternalError);
    }
}
