//! Asks an Ethereum node by JSON-RPC.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use serde::Deserialize;
use serde_json::{Value, json};
use waku_adapter_libp2p::Connector;

use crate::error::Error;
use crate::http::Url;

/// How long one request may take, with its connection. That is enough for a request through Tor,
/// and half of the time for which a message's timestamp is good.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many characters of an endpoint's error are passed on.
const MAX_QUOTE_LEN: usize = 200;

#[derive(Debug)]
pub(crate) struct Rpc {
    connector: Connector,
    url: Url,
}

#[derive(Deserialize)]
struct Response {
    result: Option<String>,
    error: Option<ResponseError>,
}

#[derive(Deserialize)]
struct ResponseError {
    message: String,
}

impl Rpc {
    pub(crate) fn new(connector: Connector, url: &str) -> Result<Self, Error> {
        Ok(Self { connector, url: Url::parse(url).map_err(Error::Url)? })
    }

    /// Calls a method whose result is text in hex, and returns the digits after its `0x`.
    pub(crate) async fn ask(&self, method: &str, params: Value) -> Result<String, Error> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let request = request.to_string();
        let posting = pin!(self.url.post_json(&self.connector, request.as_bytes()));
        let body = match select(posting, self.connector.sleep(TIMEOUT)).await {
            Either::Left((body, _)) => body.map_err(|error| self.fault(error))?,
            Either::Right(_) => return Err(self.fault(format!("no answer came in {TIMEOUT:?}"))),
        };
        match serde_json::from_slice(&body) {
            Ok(Response { error: Some(ResponseError { message }), .. }) => {
                let quote: String = message.chars().take(MAX_QUOTE_LEN).collect();
                Err(self.fault(format!("it answers {method} with the error {quote:?}")))
            }
            Ok(Response { result: Some(result), .. }) if result.starts_with("0x") => {
                Ok(result["0x".len()..].into())
            }
            _ => Err(self.fault("it does not answer in Ethereum's JSON-RPC")),
        }
    }

    pub(crate) fn fault(&self, reason: impl fmt::Display) -> Error {
        Error::Endpoint { endpoint: self.url.to_string(), reason: reason.to_string() }
    }
}
