// A js-waku light node that knows one peer and asks it for others.
//
//   node discover.ts MULTIADDR CLUSTER SHARDS
//
// It prints a JSON line for each peer that it is connected to, until it is killed.

import { connect } from "./connect.ts";

const [address, cluster, shards] = process.argv.slice(2);

const { libp2p } = await connect(address, cluster, shards, {
  discovery: { dns: false, peerExchange: true, peerCache: false },
});

function report(): void {
  for (const peer of libp2p.getPeers()) {
    console.log(JSON.stringify({ event: "connected", peer: peer.toString() }));
  }
}

libp2p.addEventListener("peer:connect", report);
report();
