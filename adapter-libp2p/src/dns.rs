//! Asks name servers for TXT records. When to give up, and whether to ask again, is for the
//! machine.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::future::select_ok;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use waku_machine::proto::Host;

use crate::keys;
use crate::runtime::{MAX_DATAGRAM, Runtime};

const PORT: u16 = 53;
/// How many name servers are asked. The C library uses as many.
const MAX_SERVERS: usize = 3;
const SYSTEM_SETTINGS: &str = "/etc/resolv.conf";

/// Whether this platform can ask name servers.
pub(crate) const IS_AVAILABLE: bool = true;

/// Asks all of `servers`, or else the system's, and takes the first answer.
pub(crate) async fn resolve_txt(
    runtime: Arc<dyn Runtime>,
    servers: Vec<SocketAddr>,
    name: String,
) -> io::Result<Vec<String>> {
    let servers = if servers.is_empty() { system_servers()? } else { servers };
    let mut query =
        Message::new(u16::from_ne_bytes(keys::random()?), MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    let name = Name::from_ascii(name + ".").map_err(io::Error::other)?;
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_DATAGRAM);
    query.add_query(Query::query(name, RecordType::TXT)).set_edns(edns);

    let ask = |server| {
        let named =
            move |error| io::Error::other(format!("the name server {server} failed: {error}"));
        ask(&*runtime, server, &query).map(move |texts| texts.map_err(named)).boxed()
    };
    let (texts, _slower_servers) =
        select_ok(servers.into_iter().take(MAX_SERVERS).map(ask)).await?;
    Ok(texts)
}

/// The system's name servers. They are read for each lookup, since they change with the network.
fn system_servers() -> io::Result<Vec<SocketAddr>> {
    let text = std::fs::read(SYSTEM_SETTINGS).unwrap_or_default();
    let (settings, _unknown_options) = resolv_conf::Config::parse_with_errors(&text);
    let servers = settings.nameservers.iter().map(|ip| (IpAddr::from(ip), PORT).into());
    let servers: Vec<_> = servers.collect();
    if servers.is_empty() {
        return Err(io::Error::other(format!("{SYSTEM_SETTINGS} names no name server: name one")));
    }
    Ok(servers)
}

async fn ask(
    runtime: &dyn Runtime,
    server: SocketAddr,
    query: &Message,
) -> io::Result<Vec<String>> {
    let request = query.to_vec().map_err(io::Error::other)?;
    let read = |bytes: Vec<u8>| Message::from_vec(&bytes).map_err(io::Error::other);
    // This is `None` if the runtime has no UDP, or if the response did not fit into a datagram.
    let over_udp = match runtime.exchange_datagram(server, request.clone()).await {
        Ok(bytes) => read(bytes).ok().filter(|response| !response.metadata.truncation),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => None,
        Err(error) => return Err(error),
    };
    let response = match over_udp {
        Some(response) => response,
        None => read(over_tcp(runtime, server, &request).await?)?,
    };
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

async fn over_tcp(
    runtime: &dyn Runtime,
    server: SocketAddr,
    request: &[u8],
) -> io::Result<Vec<u8>> {
    let mut socket = runtime.dial(Host::Ip(server.ip()), server.port()).await?;
    socket.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat()).await?;
    socket.flush().await?;
    let mut len = [0; 2];
    socket.read_exact(&mut len).await?;
    let mut response = vec![0; u16::from_be_bytes(len).into()];
    socket.read_exact(&mut response).await?;
    Ok(response)
}
