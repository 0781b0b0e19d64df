//! Finds the name servers for a runtime that wants every packet to go through its own sockets.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use resolv_conf::{Config, ScopedIp};

const PATH: &str = "/etc/resolv.conf";
const PORT: u16 = 53;

/// The file is read for each lookup, since it changes with the network.
pub(super) fn name_servers() -> io::Result<Vec<SocketAddr>> {
    parse(&std::fs::read(PATH).unwrap_or_default())
}

fn parse(text: &[u8]) -> io::Result<Vec<SocketAddr>> {
    let (settings, _unknown_options) = Config::parse_with_errors(text);
    let servers: Vec<_> = settings.nameservers.iter().filter_map(socket_address).collect();
    if servers.is_empty() {
        return Err(io::Error::other(format!(
            "{PATH} names no usable name server: name one, or let the runtime allow the system's resolver"
        )));
    }
    Ok(servers)
}

/// Returns `None` if the server's zone names no interface.
fn socket_address(server: &ScopedIp) -> Option<SocketAddr> {
    match server {
        // The system turns the interface's name into its number, and asks no name server for that.
        ScopedIp::V6(ip, Some(zone)) => {
            (format!("{ip}%{zone}"), PORT).to_socket_addrs().ok()?.next()
        }
        server => Some((IpAddr::from(server), PORT).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux gives its loopback interface the number 1.
    #[cfg(target_os = "linux")]
    #[test]
    fn link_local_server_keeps_its_zone() {
        let servers = parse(b"nameserver fe80::1%lo\nnameserver fe80::2%7\nnameserver 192.0.2.1");
        let expected = ["[fe80::1%1]:53", "[fe80::2%7]:53", "192.0.2.1:53"];
        assert_eq!(servers.unwrap(), expected.map(|text| text.parse().unwrap()));
    }

    #[test]
    fn file_without_a_server_is_an_error_that_says_what_to_do() {
        let error = parse(b"search example.org\n").unwrap_err().to_string();
        assert!(error.contains("names no usable name server: name one"), "{error}");
    }
}
