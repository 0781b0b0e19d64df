//! Peer exchange (34/WAKU2-PEER-EXCHANGE): asking a node for the records of others.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::{DecodeError, Status, Wire, wire};

/// The most records that nwaku puts in one response. Decoding drops any beyond this number.
pub const MAX_RECORDS: usize = 60;

/// Asks a node for the records of other nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The most records that the response should contain.
    pub count: u64,
}

impl Request {
    /// A request for at most `count` records.
    pub fn new(count: u64) -> Self {
        Self { count }
    }
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// Whether the request succeeded. Only nwaku sends a status, and an absent one is read as 200.
    pub status: Status,
    /// The node's explanation of the status, as free text.
    pub description: Option<String>,
    /// The encoded records. They are not verified here, so that one bad record does not invalidate
    /// the response. Pass each to [`NodeRecord::from_bytes`](crate::NodeRecord::from_bytes).
    pub records: Vec<Bytes>,
}

impl Response {
    /// A successful response. It is normal for it to have no records.
    pub fn new(records: Vec<Bytes>) -> Self {
        Self { status: Status::Ok, description: None, records }
    }

    /// A response that refuses the request with `status`.
    pub fn refused(status: Status) -> Self {
        Self { status, description: None, records: Vec::new() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Envelope {
    /// Written in responses too, because nwaku cannot decode an envelope without it.
    #[prost(message, optional, tag = "1")]
    query: Option<RawQuery>,
    #[prost(message, optional, tag = "2")]
    response: Option<RawResponse>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawQuery {
    #[prost(uint64, required, tag = "1")]
    count: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawResponse {
    #[prost(message, repeated, tag = "1")]
    peers: Vec<RawPeer>,
    #[prost(uint32, optional, tag = "10")]
    status: Option<u32>,
    #[prost(string, optional, tag = "11")]
    description: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawPeer {
    #[prost(bytes = "bytes", tag = "1")]
    record: Bytes,
}

impl Wire for Request {
    fn to_frame(&self) -> Bytes {
        wire::frame(&Envelope { query: Some(RawQuery { count: self.count }), response: None })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let Envelope { query, .. } = wire::parse(frame)?;
        Ok(Self { count: query.ok_or(DecodeError::Missing("query"))?.count })
    }
}

impl Wire for Response {
    fn to_frame(&self) -> Bytes {
        let Self { status, description, records } = self.clone();
        let peers = records.into_iter().map(|record| RawPeer { record }).collect();
        let response = RawResponse { peers, status: Some(status.code()), description };
        wire::frame(&Envelope { query: Some(RawQuery { count: 0 }), response: Some(response) })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let Envelope { response, .. } = wire::parse(frame)?;
        let RawResponse { peers, status, description } =
            response.ok_or(DecodeError::Missing("response"))?;
        let records = peers.into_iter().take(MAX_RECORDS).map(|peer| peer.record).collect();
        Ok(Self { status: status.map_or(Status::Ok, Status::from_code), description, records })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_status_is_success() {
        let response = Response::decode(Bytes::from_static(b"\x12\x05\x0a\x03\x0a\x01x"));
        assert_eq!(response, Ok(Response::new(["x".into()].into())));
    }

    #[test]
    fn flood_of_records_is_cut_short() {
        let frame = Response::new(alloc::vec![Bytes::new(); 1000]).to_frame();
        assert_eq!(Response::decode(frame.slice(2..)).unwrap().records.len(), MAX_RECORDS);
    }
}
