//! A chat bot on tokio that answers `ping` with `pong`, and misses nothing if it is killed.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! cargo run -p waku-adapter-libp2p --features tokio --example bot -- bot-state $NODE
//! echo ping 1 | waku publish --cluster 66 --peer $NODE --topic /toychat/2/lobby/proto
//! ```
//!
//! Kill it, publish more, and start it again: it answers what it missed. A crash at the wrong
//! moment makes it answer twice, so work that must be done only once should be keyed by the
//! message's hash.

use std::error::Error;
use std::path::Path;

use waku_adapter_libp2p::tokio::Tokio;
use waku_adapter_libp2p::{
    Client, Item, Network, Outgoing, PeerAddress, Runtime, SendError, StateDirectory, StreamExt,
};

pub(crate) const LOBBY: &str = "/toychat/2/lobby/proto";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let state = arguments.next().ok_or("name a directory for the state, and then some nodes")?;
    let peers = arguments.map(|peer| peer.parse()).collect::<Result<_, _>>()?;
    answer(&start(state.as_ref(), peers)?, |text| println!("{text}")).await
}

/// Answers that the last run left in `state` go out by themselves.
pub(crate) fn start(
    state: &Path,
    peers: Vec<PeerAddress>,
) -> Result<Client<Tokio>, Box<dyn Error>> {
    let storage = StateDirectory::open(state)?;
    Ok(Client::builder(Network::cluster(66, 8)).peers(peers).storage(storage).spawn()?)
}

/// Goes on from where the last run stopped, until the client shuts down. It names no runtime, and so
/// also runs in the simulator.
pub(crate) async fn answer(
    client: &Client<impl Runtime>,
    log: impl Fn(String),
) -> Result<(), Box<dyn Error>> {
    let mut lobby = client.subscribe([LOBBY.parse()?])?;
    while let Some(item) = lobby.next().await {
        match item {
            Item::Message(message) => {
                let Some(rest) = message.payload().strip_prefix(b"ping") else { continue };
                let pong = Outgoing::new(LOBBY.parse()?, [b"pong", rest].concat());
                // Asking for the next item acknowledges this one, so the answer must be safe by
                // then.
                match client.send_when_room(pong).await {
                    Ok(mut delivery) => delivery.durable().await?,
                    // The ping stays unacknowledged, and so the next run answers it.
                    Err(SendError::ShutDown) => break,
                    Err(refusal) => {
                        log(format!("cannot answer: {refusal}"));
                        continue;
                    }
                }
                log(format!("answered {:?}", message.payload()));
            }
            Item::Gap(gap) => log(format!("pings may be missing: {}", gap.cause)),
            _ => {}
        }
    }
    Ok(client.closed().await?)
}
