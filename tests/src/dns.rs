//! A name server on loopback, for TXT records.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record};
use smol::Task;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::{TcpListener, UdpSocket};
use waku_machine::proto::enrtree::{TreeUrl, zone};
use waku_machine::proto::{NodeRecord, SigningKey};

/// The length of the strings into which a TXT record is cut. It is far below the 255 bytes that one
/// string can have, so that every record has several for the client to join.
const STRING_LEN: usize = 100;

/// Serves one tree. Dropping it stops it.
pub struct NameServer {
    /// Where it listens, for both UDP and TCP.
    pub address: SocketAddr,
    /// The URL of the tree that it serves.
    pub url: TreeUrl,
    _tasks: [Task<io::Result<()>>; 2],
}

impl NameServer {
    /// Serves `records`, and truncates any response over UDP that is longer than `max_datagram`.
    pub fn start(records: &[NodeRecord], max_datagram: usize) -> Self {
        Self::start_on_port(0, records, max_datagram)
    }

    /// As [`Self::start`], on this port of 127.0.0.1. Port 0 is any free one.
    pub fn start_on_port(port: u16, records: &[NodeRecord], max_datagram: usize) -> Self {
        let key = SigningKey::from_bytes([7; 32]).unwrap();
        let url = TreeUrl::new(&key, "nodes.test").unwrap();
        let zone = zone((&url, &key), 1, records, &[]);
        let bind = || {
            let udp = std::net::UdpSocket::bind(("127.0.0.1", port))?;
            let tcp = std::net::TcpListener::bind(udp.local_addr()?)?;
            io::Result::Ok((UdpSocket::try_from(udp)?, TcpListener::try_from(tcp)?))
        };
        let (udp, tcp) = (0..100).find_map(|_| bind().ok()).expect("a port that is free for both");
        let address = udp.local_addr().unwrap();
        let tasks = [
            smol::spawn(serve_udp(udp, zone.clone(), max_datagram)),
            smol::spawn(serve_tcp(tcp, zone)),
        ];
        Self { address, url, _tasks: tasks }
    }
}

async fn serve_udp(
    socket: UdpSocket,
    zone: BTreeMap<String, String>,
    max: usize,
) -> io::Result<()> {
    let mut request = [0; 512];
    loop {
        let (len, from) = socket.recv_from(&mut request).await?;
        let response = answer(&zone, &request[..len]);
        let fits = response.to_vec().unwrap().len() <= max;
        let response = if fits { response } else { response.truncate() };
        socket.send_to(&response.to_vec().unwrap(), from).await?;
    }
}

async fn serve_tcp(listener: TcpListener, zone: BTreeMap<String, String>) -> io::Result<()> {
    loop {
        let (mut socket, _) = listener.accept().await?;
        let serve = async {
            let mut len = [0; 2];
            socket.read_exact(&mut len).await?;
            let mut request = vec![0; u16::from_be_bytes(len).into()];
            socket.read_exact(&mut request).await?;
            let response = answer(&zone, &request).to_vec().unwrap();
            socket
                .write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat())
                .await
        };
        let _client_gave_up: io::Result<()> = serve.await;
    }
}

fn answer(zone: &BTreeMap<String, String>, request: &[u8]) -> Message {
    let mut response = Message::from_vec(request).unwrap().into_response();
    let name = response.queries[0].name.clone();
    let asked = name.to_ascii();
    match zone.iter().find(|(name, _)| name.eq_ignore_ascii_case(asked.trim_end_matches('.'))) {
        Some((_, text)) => {
            let txt = TXT::try_new(text.as_bytes().chunks(STRING_LEN)).unwrap();
            response.add_answer(Record::from_rdata(name, 60, RData::TXT(txt)));
        }
        None => response.metadata.response_code = ResponseCode::NXDomain,
    }
    response
}
