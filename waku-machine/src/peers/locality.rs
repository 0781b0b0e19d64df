//! Decides how far an address reaches, and which addresses are likely to have one owner.

use alloc::string::String;
use core::net::IpAddr;

use waku_proto::{Address, Host};

/// Names under these never leave a site.
const LOCAL_DOMAINS: [&str; 6] = ["localhost", "local", "localdomain", "internal", "lan", "arpa"];

/// Who may send us to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Public,
    /// Private or loopback: only the user, or a peer that is itself there.
    Local,
    /// Link-local, multicast and the like, where no node listens: only the user.
    Reserved,
}

impl Scope {
    pub(super) fn of(address: &Address) -> Self {
        match place(address) {
            Ok(IpAddr::V4(ip)) => match ip.octets() {
                [0 | 224.., ..] | [169, 254, ..] => Self::Reserved,
                // Carrier-grade NAT and benchmarking, which overlay networks use.
                [100, 64..=127, ..] | [198, 18 | 19, ..] => Self::Local,
                _ if ip.is_private() || ip.is_loopback() => Self::Local,
                _ => Self::Public,
            },
            Ok(IpAddr::V6(ip)) if ip.is_loopback() || ip.is_unique_local() => Self::Local,
            // Global unicast is 2000::/3.
            Ok(IpAddr::V6(ip)) if ip.segments()[0] >> 13 == 1 => Self::Public,
            Ok(IpAddr::V6(_)) => Self::Reserved,
            Err(name) => {
                let top = name.rsplit('.').next().unwrap_or_default();
                // Resolvers read a name such as 127.1 or 0x7f000001 as an address.
                if !top.starts_with(|first: char| first.is_ascii_alphabetic()) {
                    Self::Reserved
                } else if top == name || LOCAL_DOMAINS.contains(&top) {
                    Self::Local
                } else {
                    Self::Public
                }
            }
        }
    }
}

/// What one party can cheaply have many addresses in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subnet {
    /// A /24.
    V4([u8; 3]),
    /// A /48.
    V6([u16; 3]),
    /// The last two labels of a name.
    Domain(String),
    /// On the user's own network each address stands alone.
    Local(Address),
}

impl Subnet {
    pub(super) fn of(address: &Address) -> Self {
        match place(address) {
            _ if Scope::of(address) != Scope::Public => Self::Local(address.clone()),
            Ok(IpAddr::V4(ip)) => Self::V4(core::array::from_fn(|index| ip.octets()[index])),
            Ok(IpAddr::V6(ip)) => Self::V6(core::array::from_fn(|index| ip.segments()[index])),
            Err(name) => Self::of_name(&name),
        }
    }

    pub(super) fn of_name(name: &str) -> Self {
        let start = name.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot + 1);
        Self::Domain(name[start..].into())
    }
}

/// The IP address or else the name, each in its one form.
fn place(address: &Address) -> Result<IpAddr, String> {
    match address.host() {
        Host::Ip(ip) => Ok(ip.to_canonical()),
        Host::Dns(name) | Host::Dns4(name) | Host::Dns6(name) => {
            Err(name.trim_end_matches('.').to_ascii_lowercase())
        }
        _ => Err(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str) -> Address {
        alloc::format!("/{host}/tcp/1").parse().unwrap()
    }

    #[test]
    fn no_spelling_makes_a_local_address_public() {
        let scopes = [
            (Scope::Public, "ip4/192.0.2.1 ip6/2001:db8::1 dns/node.example"),
            (Scope::Local, "ip4/127.0.0.1 ip4/10.1.2.3 ip4/100.64.0.1 ip6/::1 ip6/fd00::1"),
            (Scope::Local, "ip6/::ffff:192.168.0.1 dns/router dns4/a.LOCALHOST. dns6/nas.local"),
            (Scope::Reserved, "ip4/169.254.0.1 ip4/0.0.0.0 ip4/224.0.0.1 ip6/fe80::1 ip6/::"),
            (Scope::Reserved, "dns/127.1 dns4/0x7f000001 dns/."),
        ];
        for (scope, hosts) in scopes {
            hosts.split(' ').for_each(|host| assert_eq!(Scope::of(&at(host)), scope, "{host}"));
        }
    }

    #[test]
    fn neighbours_share_a_subnet() {
        let share = |one, other| Subnet::of(&at(one)) == Subnet::of(&at(other));
        assert!(share("ip4/192.0.2.1", "ip6/::ffff:192.0.2.200"));
        assert!(share("ip6/2001:db8:1:2::1", "ip6/2001:db8:1:3::1"));
        assert!(share("dns/a.b.fleet.example", "dns4/C.Fleet.example."));
        assert!(!share("ip4/192.0.2.1", "ip4/198.51.100.1"));
        assert!(!share("ip4/10.0.0.1", "ip4/10.0.0.2"));
    }
}
