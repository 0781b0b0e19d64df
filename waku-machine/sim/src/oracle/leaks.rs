//! Checks that a client has left no stream or connection open, and has not lost count of any.

use std::time::Duration;

use waku_machine::Stats;

use super::{CheckResult, View, ensure};
use crate::names::{Host, secs};
use crate::net::StreamUse;

/// How long a stream that was opened ahead of its request may stay unused. After this long nwaku has
/// dropped it.
const PREOPENED_STREAM_LIFETIME: Duration = secs(300);
/// How long a stream may stay open after the client has written to it. Its request has timed out by then.
const WRITTEN_STREAM_LIFETIME: Duration = secs(60);

/// To be called when nothing has been wrong for some minutes.
pub(crate) fn check_leaks(view: View, stats: &Stats) -> CheckResult {
    let net = &view.out.net;
    let host = Host::Client(view.client);

    let stale = net.streams(host).find(|usage| match *usage {
        // Exception: the node decides how long it keeps a stream that it has opened.
        StreamUse::Accepted => false,
        StreamUse::Opened(at) => at + PREOPENED_STREAM_LIFETIME < view.now(),
        StreamUse::Written(at) => at + WRITTEN_STREAM_LIFETIME < view.now(),
    });
    ensure!(stale.is_none(), NoLeak, "has left a stream open: {stale:?}");

    let streams = net.streams(host).count() as u64;
    ensure!(
        stats.streams == streams,
        NoLeak,
        "counts {} streams, but has {streams}",
        stats.streams
    );

    let connections = net.connection_count(host) as u64;
    let peers = view.known_nodes.len() as u64 + stats.found_peers;
    ensure!(connections <= peers, NoLeak, "holds {connections} connections");
    ensure!(
        stats.connections == connections,
        NoLeak,
        "has lost count of {connections} connections"
    );
    Ok(())
}
