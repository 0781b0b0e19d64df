//! The defaults in the manual are those in the code.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use waku_machine::proto::{Protocol, Transport};
use waku_machine::service::{NodeConfig, RateLimit};
use waku_machine::{Config, Network, channel};

/// The cell of a table that gives a default.
struct Cell<'a>(&'a str);

impl Cell<'_> {
    fn flag(&self) -> bool {
        match self.0 {
            "on" => true,
            "off" => false,
            other => panic!("{other:?} is neither on nor off"),
        }
    }

    /// The number at `index`, in bytes or seconds if it has such a unit.
    fn number(&self, index: usize) -> usize {
        let words: Vec<_> =
            self.0.split(' ').map(|word| word.replace(',', "")).chain([String::new()]).collect();
        let mut numbers = words.windows(2).filter_map(|pair| {
            let unit = match &*pair[1] {
                "MiB" => 1 << 20,
                "min" => 60,
                "h" => 3600,
                _ => 1,
            };
            Some(pair[0].parse::<usize>().ok()? * unit)
        });
        numbers.nth(index).unwrap_or_else(|| panic!("{:?} has too few numbers", self.0))
    }

    fn time(&self) -> Duration {
        Duration::from_secs(self.number(0) as u64)
    }
}

/// Checks that setting each row of the tables in `page` to its stated default changes nothing, and
/// that each setter in `source` has a row. `set` gives `None` for a row without a value.
fn check<C: Clone + Debug + PartialEq>(
    page: &str,
    source: &str,
    default: C,
    set: impl Fn(C, &str, Cell) -> Option<C>,
) {
    let mut named = BTreeSet::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        named.extend(cells[1].split(", ").map(|name| name.trim_matches('`')));
        if let Some(config) = set(default.clone(), cells[1].trim_matches('`'), Cell(cells[2])) {
            assert_eq!(config, default, "{row}");
        }
    }
    let methods = source.split("pub fn ").skip(1).filter_map(|rest| rest.split_once('('));
    for (name, parameters) in methods {
        let is_setter = parameters.starts_with("self") || parameters.starts_with("mut self");
        assert!(!is_setter || named.contains(name), "the manual does not list {name}");
    }
}

#[test]
fn manual_gives_the_defaults_of_a_client() {
    let source = [
        include_str!("../../waku-machine/src/config.rs"),
        include_str!("../../waku-machine/src/config/discovery.rs"),
    ];
    let (page, _limits) = include_str!("../../docs/settings.md").split_once("## Fixed").unwrap();
    check(page, &source.concat(), Config::new(Network::shard(1, 0)), |config, name, cell| {
        Some(match name {
            "pool_size" => config.pool_size(cell.number(0)),
            "max_connections" => config.max_connections(cell.number(0)),
            "fixed_identity" => config.fixed_identity(cell.flag()),
            "peer_exchange" => config.peer_exchange(cell.flag()),
            "transports" if cell.0 == "all" => config.transports(Transport::ALL.to_vec()),
            "proxied" => config.proxied(cell.flag()),
            // A limit that is set no longer follows `proxied`. `peers/setup.rs` tests both defaults.
            "dial_timeout" => {
                assert_eq!([cell.number(0), cell.number(1)], [10, 60]);
                config
            }
            "proofs" => config.proofs(cell.flag()),
            "low_power" => config.low_power(cell.flag()),
            "relay" => config.relay(cell.flag()),
            "min_relay_peers" => config.min_relay_peers(cell.number(0)),
            "drop_rate" => config.drop_rate(cell.0.parse().unwrap()),
            "retries" => config.retries(cell.flag()),
            "confirmation" => config.confirmation(cell.flag()),
            "resends" => config.resends(cell.flag()),
            "restamping" => config.restamping(cell.flag()),
            "time_to_live" => config.time_to_live(cell.time()),
            "outbox_capacity" => config.outbox_capacity(cell.number(0), cell.number(1)),
            "own_messages" => config.own_messages(cell.flag()),
            "subscription_capacity" => config.subscription_capacity(cell.number(0), cell.number(1)),
            "dedup_capacity" => config.dedup_capacity(cell.number(0)),
            "clock_skew" => config.clock_skew(cell.time()),
            _ if cell.0 == "none" => return None,
            _ => panic!("no such setting: {name}"),
        })
    });
}

#[test]
fn manual_gives_the_defaults_of_a_service_node() {
    let page = include_str!("../../docs/service.md");
    let source = include_str!("../../waku-machine/src/service/config.rs");
    check(page, source, NodeConfig::new(Network::shard(1, 0)), |config, name, cell| {
        let limit = |index| RateLimit::new(cell.number(index) as u32, Duration::from_secs(1));
        Some(match name {
            "standalone" => config.standalone(cell.flag()),
            "peer_rate_limit" => config
                .peer_rate_limit(Protocol::FilterSubscribe, limit(0))
                .peer_rate_limit(Protocol::Store, limit(1))
                .peer_rate_limit(Protocol::LightPushV3, limit(2))
                .peer_rate_limit(Protocol::PeerExchange, limit(3)),
            "max_connections" => config.max_connections(cell.number(0)),
            "max_subscribers" => config.max_subscribers(cell.number(0)),
            "subscription_lifetime" => config.subscription_lifetime(cell.time()),
            "archive_capacity" => config.archive_capacity(cell.number(0), cell.number(1)),
            "retention" => config.retention(cell.time()),
            _ => return None,
        })
    });
}

#[test]
fn manual_gives_the_defaults_of_a_channel() {
    let page = include_str!("../../docs/channels.md");
    let source = include_str!("../../waku-machine/src/channel/config.rs");
    let default = channel::Config::new("t".parse().unwrap(), "c".parse().unwrap());
    check(page, source, default, |config, name, cell| {
        Some(match name {
            "time_to_live" => config.time_to_live(cell.time()),
            "give_up" => config.give_up(cell.time()),
            "max_content_len" => config.max_content_len(cell.number(0)),
            "report_acknowledgements" => config.report_acknowledgements(cell.flag()),
            "report_arriving" => config.report_arriving(cell.flag()),
            "listen_only" => config.listen_only(cell.flag()),
            "resend_wait" => config.resend_wait(cell.time()),
            "answer_wait" => config.answer_wait(cell.time()),
            "sync_interval" => config.sync_interval(cell.time()),
            "history" => config.history(cell.number(0)),
            "outbox_capacity" => config.outbox_capacity(cell.number(0), cell.number(1)),
            "inbox_capacity" => config.inbox_capacity(cell.number(0), cell.number(1)),
            "backlog_capacity" => config.backlog_capacity(cell.number(0), cell.number(2)),
            "log_capacity" => config.log_capacity(cell.number(0), cell.number(1)),
            _ => return None,
        })
    });
}
