//! Asks given name servers for TXT records, through a runtime's sockets.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::select_ok;
use futures::stream::FuturesUnordered;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt, StreamExt};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use waku_machine::proto::Host;

use crate::keys;
use crate::runtime::{MAX_DATAGRAM, Runtime};

/// How many name servers are asked. The C library uses as many.
const MAX_SERVERS: usize = 3;

pub(super) struct NameServerClient {
    runtime: Arc<dyn Runtime>,
    /// A lookup has been abandoned, and no datagram has come back since. A firewall that drops UDP
    /// gives no other sign, so lookups then go over TCP as well.
    is_udp_in_doubt: AtomicBool,
}

/// Sets its flag if it is dropped before [`Self::finish`] is called.
struct SetIfAbandoned<'a>(Option<&'a AtomicBool>);

impl SetIfAbandoned<'_> {
    fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for SetIfAbandoned<'_> {
    fn drop(&mut self) {
        if let Some(flag) = self.0 {
            flag.store(true, Relaxed);
        }
    }
}

impl NameServerClient {
    pub(super) fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, is_udp_in_doubt: AtomicBool::new(false) }
    }

    /// Gives each TXT record of `name`, with its strings joined.
    pub(super) async fn resolve_txt(
        &self,
        servers: &[SocketAddr],
        name: String,
    ) -> io::Result<Vec<String>> {
        let query = txt_query(name)?;
        let lookup = SetIfAbandoned(Some(&self.is_udp_in_doubt));
        let result = self.ask_all(servers, &query).await;
        lookup.finish();
        result
    }

    /// Asks the servers at once, and takes the first answer that has records. One server may filter
    /// names or know only local ones, so an empty answer counts only when no other is awaited.
    async fn ask_all(&self, servers: &[SocketAddr], query: &Message) -> io::Result<Vec<String>> {
        let ask = |&server| self.ask(server, query).map(move |answer| (server, answer));
        let mut answers: FuturesUnordered<_> = servers.iter().take(MAX_SERVERS).map(ask).collect();
        let mut has_empty_answer = false;
        let mut last_error = None;
        while let Some((server, answer)) = answers.next().await {
            match answer {
                Ok(texts) if texts.is_empty() => has_empty_answer = true,
                Ok(texts) => return Ok(texts),
                Err(error) => {
                    last_error = Some(format!("the name server {server} failed: {error}"))
                }
            }
        }
        match last_error {
            Some(error) if !has_empty_answer => Err(io::Error::other(error)),
            _ => Ok(Vec::new()),
        }
    }

    async fn ask(&self, server: SocketAddr, query: &Message) -> io::Result<Vec<String>> {
        let request = query.to_vec().map_err(io::Error::other)?;
        let over_udp = self.over_udp(server, &request).boxed();
        let over_tcp = self.over_tcp(server, &request).boxed();
        let response = if self.is_udp_in_doubt.load(Relaxed) {
            select_ok([over_udp, over_tcp]).await?.0
        } else {
            match over_udp.await {
                Ok(response) => response,
                Err(_) => over_tcp.await?,
            }
        };
        texts(response, query)
    }

    /// Fails if the runtime has no UDP, if the datagram is refused, or if the response does not fit.
    async fn over_udp(&self, server: SocketAddr, request: &[u8]) -> io::Result<Message> {
        let bytes = self.runtime.exchange_datagram(server, request.to_vec()).await?;
        self.is_udp_in_doubt.store(false, Relaxed);
        let response = Message::from_vec(&bytes).map_err(io::Error::other)?;
        if response.metadata.truncation {
            return Err(io::Error::other("its answer does not fit into a datagram"));
        }
        Ok(response)
    }

    async fn over_tcp(&self, server: SocketAddr, request: &[u8]) -> io::Result<Message> {
        let mut socket = self.runtime.dial(host_of(server), server.port()).await?;
        socket.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat()).await?;
        socket.flush().await?;
        let mut len = [0; 2];
        socket.read_exact(&mut len).await?;
        let mut response = vec![0; u16::from_be_bytes(len).into()];
        socket.read_exact(&mut response).await?;
        Message::from_vec(&response).map_err(io::Error::other)
    }
}

fn txt_query(name: String) -> io::Result<Message> {
    let mut query =
        Message::new(u16::from_ne_bytes(keys::random()?), MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    let name = Name::from_ascii(name + ".").map_err(io::Error::other)?;
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_DATAGRAM);
    query.add_query(Query::query(name, RecordType::TXT)).set_edns(edns);
    Ok(query)
}

fn texts(response: Message, query: &Message) -> io::Result<Vec<String>> {
    if response.metadata.id != query.metadata.id || response.queries != query.queries {
        return Err(io::Error::other("it answered another question"));
    }
    match response.metadata.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => {}
        code => return Err(io::Error::other(code.to_str())),
    }
    let texts = response.answers.into_iter().filter_map(|record| match record.data {
        RData::TXT(txt) => String::from_utf8(txt.txt_data.concat()).ok(),
        _ => None,
    });
    Ok(texts.collect())
}

/// [`Host::Ip`] cannot hold the zone of a link-local address. Such an address goes as a name, which
/// every system reads without a lookup.
fn host_of(server: SocketAddr) -> Host {
    match server {
        SocketAddr::V6(server) if server.scope_id() != 0 => {
            Host::Dns6(format!("{}%{}", server.ip(), server.scope_id()))
        }
        server => Host::Ip(server.ip()),
    }
}

#[cfg(test)]
mod tests;
