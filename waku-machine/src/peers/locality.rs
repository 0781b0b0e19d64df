//! Decides how far an address reaches, and which peers are likely to have one owner.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use waku_proto::{Address, Host};

/// Names under these top-level domains are resolved only within a site, by standard or by custom.
const LOCAL_DOMAINS: [&str; 6] = ["localhost", "local", "localdomain", "internal", "lan", "arpa"];

/// How far an address reaches, and so who may have us dial it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// It is on the internet. Anyone may name it.
    Public,
    /// It is private or loopback. Only the user may name it, or a peer that has such an address
    /// itself.
    Local,
    /// It is link-local, multicast or the like, where no node listens. Only the user may name it.
    Reserved,
}

impl Scope {
    pub(super) fn of(address: &Address) -> Self {
        match CanonicalHost::of(address) {
            CanonicalHost::Ip(IpAddr::V4(ip)) => Self::of_ipv4(ip),
            CanonicalHost::Ip(IpAddr::V6(ip)) => Self::of_ipv6(ip),
            CanonicalHost::Name(name) => Self::of_name(&name),
        }
    }

    fn of_ipv4(ip: Ipv4Addr) -> Self {
        match ip.octets() {
            // "This network", multicast and all above it, and link-local.
            [0 | 224.., ..] | [169, 254, ..] => Self::Reserved,
            // The ranges for carrier-grade NAT and for benchmarking, which overlay networks use.
            [100, 64..=127, ..] | [198, 18 | 19, ..] => Self::Local,
            _ if ip.is_private() || ip.is_loopback() => Self::Local,
            _ => Self::Public,
        }
    }

    fn of_ipv6(ip: Ipv6Addr) -> Self {
        // Global unicast is 2000::/3.
        let is_global_unicast = matches!(ip.segments(), [0x2000..=0x3fff, ..]);
        if ip.is_loopback() || ip.is_unique_local() {
            Self::Local
        } else if is_global_unicast {
            Self::Public
        } else {
            Self::Reserved
        }
    }

    fn of_name(name: &str) -> Self {
        let last_label = name.rsplit('.').next().unwrap_or_default();
        let is_single_label = last_label == name;
        // Resolvers read a name such as 127.1 or 0x7f000001 as an IP address.
        if !last_label.starts_with(|first: char| first.is_ascii_alphabetic()) {
            Self::Reserved
        } else if is_single_label || LOCAL_DOMAINS.contains(&last_label) {
            Self::Local
        } else {
            Self::Public
        }
    }
}

/// A range in which one party can cheaply have many addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Subnet {
    /// An IPv4 /24.
    V4([u8; 3]),
    /// An IPv6 /48.
    V6([u16; 3]),
    /// All names that end in these two labels.
    Domain(String),
    /// On the user's own network each address stands alone.
    Local(Address),
}

impl Subnet {
    pub(super) fn of(address: &Address) -> Self {
        if Scope::of(address) != Scope::Public {
            return Self::Local(address.clone());
        }
        match CanonicalHost::of(address) {
            CanonicalHost::Ip(IpAddr::V4(ip)) => {
                let [prefix @ .., _] = ip.octets();
                Self::V4(prefix)
            }
            CanonicalHost::Ip(IpAddr::V6(ip)) => {
                let [first, second, third, ..] = ip.segments();
                Self::V6([first, second, third])
            }
            CanonicalHost::Name(name) => Self::of_name(&name),
        }
    }

    pub(super) fn of_name(name: &str) -> Self {
        let last_two_labels = match name.rmatch_indices('.').nth(1) {
            Some((dot, _)) => &name[dot + 1..],
            None => name,
        };
        Self::Domain(last_two_labels.into())
    }
}

/// Where a found peer is, and who told us of it. Peers that have either in common may have one
/// owner, and are said to be in the same network group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NetworkGroup {
    /// The subnet of the DNS tree or the peer that first named it. A peer from a preset or from the
    /// saved state is its own source.
    pub(super) source: Subnet,
    /// The subnets of its own addresses.
    pub(super) subnets: Vec<Subnet>,
}

impl NetworkGroup {
    /// Whether the two peers have their source or a subnet in common.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.source == other.source || self.shares_subnet_with(other)
    }

    pub(super) fn shares_subnet_with(&self, other: &Self) -> bool {
        self.subnets.iter().any(|subnet| other.subnets.contains(subnet))
    }
}

/// The host of an address, in a form that is the same for all its spellings.
enum CanonicalHost {
    /// An IPv4 address that was written as IPv6 is turned back into IPv4.
    Ip(IpAddr),
    /// The name is in lower case, and has no dot at its end.
    Name(String),
}

impl CanonicalHost {
    fn of(address: &Address) -> Self {
        match address.host() {
            Host::Ip(ip) => Self::Ip(ip.to_canonical()),
            Host::Dns(name) | Host::Dns4(name) | Host::Dns6(name) => {
                Self::Name(name.trim_end_matches('.').to_ascii_lowercase())
            }
            // A kind of host that we do not know gets the empty name, whose scope is `Reserved`.
            _ => Self::Name(String::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(host: &str) -> Address {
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
            for host in hosts.split(' ') {
                assert_eq!(Scope::of(&address(host)), scope, "{host}");
            }
        }
    }

    #[test]
    fn neighbours_share_a_subnet() {
        let share = |one, other| Subnet::of(&address(one)) == Subnet::of(&address(other));
        assert!(share("ip4/192.0.2.1", "ip6/::ffff:192.0.2.200"));
        assert!(share("ip6/2001:db8:1:2::1", "ip6/2001:db8:1:3::1"));
        assert!(share("dns/a.b.fleet.example", "dns4/C.Fleet.example."));
        assert!(!share("ip4/192.0.2.1", "ip4/198.51.100.1"));
        assert!(!share("ip4/10.0.0.1", "ip4/10.0.0.2"));
    }
}
