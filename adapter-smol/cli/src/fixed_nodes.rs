//! Says why none of the fixed nodes of a preset or a network file can be reached.

use std::fmt::Write;
use std::time::Duration;

use anyhow::bail;
use smol::Timer;
use waku_adapter_smol::{Client, Origin, PeerFailure, PeerInfo, PeerState};

/// The peers are polled, because one that has never worked fails without a notification.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Watches until a first peer is ready, or each has failed once. It then [explains](explain) that.
pub(crate) async fn watch(client: &Client) -> anyhow::Result<()> {
    loop {
        let peers = client.peers();
        if !is_unreached(&peers) {
            return Ok(());
        }
        if !client.is_searching() && peers.iter().all(|peer| peer.last_failure.is_some()) {
            return explain(&peers);
        }
        Timer::after(POLL_INTERVAL).await;
    }
}

/// Does nothing unless the network has fixed nodes and no peer is ready. It then fails if the
/// nodes' ids have changed, and otherwise logs why one of them cannot be used.
pub(crate) fn explain(peers: &[PeerInfo]) -> anyhow::Result<()> {
    if !is_unreached(peers) {
        return Ok(());
    }
    check_ids(peers)?;
    if let Some((id, failure)) =
        peers.iter().find_map(|peer| Some((peer.id, peer.last_failure.as_ref()?)))
    {
        tracing::warn!("none of this network's nodes can be used so far; {id}: {failure}");
    }
    Ok(())
}

/// Whether the network has fixed nodes, and no peer at all is ready.
fn is_unreached(peers: &[PeerInfo]) -> bool {
    peers.iter().any(|peer| peer.origin == Origin::Preset)
        && peers.iter().all(|peer| peer.state != PeerState::Ready)
}

/// Fails if at least half of the fixed nodes answer with other ids. With fewer, the rest may only
/// be down for a while.
pub(crate) fn check_ids(peers: &[PeerInfo]) -> anyhow::Result<()> {
    let fixed: Vec<_> = peers.iter().filter(|peer| peer.origin == Origin::Preset).collect();
    let mut changed = 0;
    let mut lines = String::new();
    for peer in &fixed {
        if let Some(PeerFailure::OtherPeer(found)) = &peer.last_failure
            && let Some(address) = peer.addresses.first()
        {
            changed += 1;
            write!(lines, "\n  {} answers as {found}", address.address())?;
        }
    }
    if changed > 0 && 2 * changed >= fixed.len() {
        bail!(
            "this network's nodes answer with other ids than it lists, so the list is out of date, or \
             someone stands in between. Get the current addresses from the network's operator, and \
             give them in a --network-file.{lines}"
        );
    }
    Ok(())
}
