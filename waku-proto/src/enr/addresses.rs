//! The fields of a record that say where a node listens: `ip`, `tcp` and their like, and
//! `multiaddrs`.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::IpAddr;

use prost::encoding::{decode_varint, encode_varint};

use crate::{Address, Host, Transport, address};

// The codes of the protocols in a binary multiaddr.
const IP4: u64 = 4;
const TCP: u64 = 6;
const IP6: u64 = 41;
const DNS: u64 = 53;
const DNS4: u64 = 54;
const DNS6: u64 = 55;
const TLS: u64 = 448;
const WS: u64 = 477;
const WSS: u64 = 478;

/// Reads every address that can be dialled. Those in `multiaddrs` come first, because an operator
/// set them, whereas `tcp` may hold the port of a WebSocket listener.
pub(super) fn read<'a>(field: impl Fn(&str) -> Option<&'a [u8]>) -> Vec<Address> {
    let mut entries = field("multiaddrs").unwrap_or_default();
    let entries = core::iter::from_fn(|| {
        let len = u16::from_be_bytes(take(&mut entries)?);
        entries.split_off(..usize::from(len))
    });
    let plain = |ip: Option<IpAddr>, port: Option<&[u8]>| {
        let port = match *port? {
            [low] => low.into(),
            [high, low] => u16::from_be_bytes([high, low]),
            _ => return None,
        };
        Some(Address::new(Host::Ip(ip?), port, Transport::Tcp))
    };
    let v4 = field("ip").and_then(|ip| <[u8; 4]>::try_from(ip).ok()).map(IpAddr::from);
    let v6 = field("ip6").and_then(|ip| <[u8; 16]>::try_from(ip).ok()).map(IpAddr::from);
    let plain = [plain(v4, field("tcp")), plain(v6, field("tcp6").or(field("tcp")))];

    let mut addresses = Vec::new();
    for address in entries.map(read_multiaddr).chain(plain).flatten() {
        let is_unspecified = matches!(address.host(), Host::Ip(ip) if ip.is_unspecified());
        if !is_unspecified && address.port() != 0 && !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// Encodes addresses as fields. The first plain TCP address of each IP family goes into the
/// standard fields, which every reader knows. All others go into `multiaddrs`.
pub(super) fn write(addresses: &[Address]) -> BTreeMap<&'static str, Vec<u8>> {
    let mut fields = BTreeMap::<_, Vec<u8>>::new();
    for address in addresses {
        let standard = match address.host() {
            Host::Ip(IpAddr::V4(ip)) => Some(("ip", ip.octets().to_vec(), "tcp")),
            Host::Ip(IpAddr::V6(ip)) => Some(("ip6", ip.octets().to_vec(), "tcp6")),
            _ => None,
        };
        if let Some((ip_key, ip, port_key)) = standard
            && address.transport() == Transport::Tcp
            && !fields.contains_key(ip_key)
        {
            let port = address.port().to_be_bytes().into_iter().skip_while(|byte| *byte == 0);
            fields.extend([(ip_key, ip), (port_key, port.collect())]);
        } else {
            let entry = write_multiaddr(address);
            let entries = fields.entry("multiaddrs").or_default();
            entries.extend((entry.len() as u16).to_be_bytes().into_iter().chain(entry));
        }
    }
    fields
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Decodes a binary multiaddr. Returns `None` unless it is for TCP or WebSocket, so also for a
/// circuit relay.
fn read_multiaddr(mut bytes: &[u8]) -> Option<Address> {
    let bytes = &mut bytes;
    let number = |bytes: &mut &[u8]| decode_varint(bytes).ok();
    let name = |bytes: &mut &[u8]| {
        let len = usize::try_from(number(bytes)?).ok()?;
        address::dns_name(&str::from_utf8(bytes.split_off(..len)?).ok()?.to_ascii_lowercase())
    };
    let host = match number(bytes)? {
        IP4 => Host::Ip(take::<4>(bytes)?.into()),
        IP6 => Host::Ip(take::<16>(bytes)?.into()),
        DNS => Host::Dns(name(bytes)?),
        DNS4 => Host::Dns4(name(bytes)?),
        DNS6 => Host::Dns6(name(bytes)?),
        _ => return None,
    };
    if number(bytes)? != TCP {
        return None;
    }
    let port = u16::from_be_bytes(take(bytes)?);
    let mut layers = Vec::new();
    while !bytes.is_empty() {
        layers.push(number(bytes)?);
    }
    let transport = match layers[..] {
        [] => Transport::Tcp,
        [WS] => Transport::WebSocket,
        [WSS] | [TLS, WS] => Transport::SecureWebSocket,
        _ => return None,
    };
    Some(Address::new(host, port, transport))
}

fn write_multiaddr(address: &Address) -> Vec<u8> {
    let (code, host) = match address.host() {
        Host::Ip(IpAddr::V4(ip)) => (IP4, &ip.octets()[..]),
        Host::Ip(IpAddr::V6(ip)) => (IP6, &ip.octets()[..]),
        Host::Dns(name) => (DNS, name.as_bytes()),
        Host::Dns4(name) => (DNS4, name.as_bytes()),
        Host::Dns6(name) => (DNS6, name.as_bytes()),
    };
    let mut bytes = Vec::new();
    encode_varint(code, &mut bytes);
    if !matches!(code, IP4 | IP6) {
        encode_varint(host.len() as u64, &mut bytes);
    }
    bytes.extend(host);
    encode_varint(TCP, &mut bytes);
    bytes.extend(address.port().to_be_bytes());
    match address.transport() {
        Transport::Tcp => {}
        Transport::WebSocket => encode_varint(WS, &mut bytes),
        Transport::SecureWebSocket => encode_varint(WSS, &mut bytes),
    }
    bytes
}
