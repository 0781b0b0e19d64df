//! An application that has a libp2p swarm already, and adds Waku to it.
//!
//! It pings a friend over a connection of its own, says so on Waku, and pings on after Waku has
//! shut down. `$FRIEND` is the multiaddr of a libp2p peer with TCP, Noise, yamux and ping. A Waku
//! node will not do: it drops a connection that does not answer Metadata.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! cargo run -p waku-adapter-libp2p --features tokio --example own_swarm -- $NODE $FRIEND
//! ```

use std::error::Error;
use std::time::Duration;

use libp2p_core::upgrade::Version;
use libp2p_core::{Multiaddr, Transport};
use libp2p_identity::Keypair;
use libp2p_swarm::dial_opts::DialOpts;
use libp2p_swarm::{ConnectionId, NetworkBehaviour, Swarm, SwarmEvent};
use waku_adapter_libp2p::tokio::Client;
use waku_adapter_libp2p::{Network, PeerAddress, StreamExt};

pub(crate) const TOPIC: &str = "/pings/1/report/text";

#[derive(NetworkBehaviour)]
#[behaviour(prelude = "libp2p_swarm::derive_prelude")]
struct Application {
    ping: libp2p_ping::Behaviour,
    waku: waku_adapter_libp2p::Behaviour,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, node, friend] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("name a Waku node, and any libp2p peer that answers pings".into());
    };
    report(node.parse()?, friend.parse()?).await
}

pub(crate) async fn report(node: PeerAddress, friend: Multiaddr) -> Result<(), Box<dyn Error>> {
    let key = Keypair::generate_ed25519();
    // This swarm has no identify behaviour, so Waku's answers for it.
    let (client, waku) =
        Client::builder(Network::cluster(66, 8)).peer(node).behaviour(Some(key.public()))?;
    let mut swarm = swarm(&key, Application { ping: ping(), waku })?;

    let dial = DialOpts::from(friend);
    let ours = dial.connection_id();
    swarm.dial(dial)?;
    let time = next_ping(&mut swarm, ours).await?;

    // The client runs only while the swarm is polled.
    let tell = async {
        client.send(TOPIC.parse()?, format!("my friend is {time:?} away"))?.sent().await?;
        Ok::<_, Box<dyn Error>>(client.shutdown(Duration::ZERO).await?)
    };
    let mut tell = std::pin::pin!(tell);
    loop {
        tokio::select! {
            told = &mut tell => break told?,
            pinged = next_ping(&mut swarm, ours) => drop(pinged?),
        }
    }
    println!("my friend is still {:?} away", next_ping(&mut swarm, ours).await?);
    Ok(())
}

pub(crate) fn ping() -> libp2p_ping::Behaviour {
    libp2p_ping::Behaviour::new(libp2p_ping::Config::new().with_interval(Duration::from_secs(1)))
}

pub(crate) fn swarm<B: NetworkBehaviour>(
    key: &Keypair,
    behaviour: B,
) -> Result<Swarm<B>, Box<dyn Error>> {
    let mut yamux = libp2p_yamux::Config::default();
    // With the default, a large Store page from nwaku ends the connection.
    yamux.set_max_num_streams(4093);
    let transport = libp2p_tcp::tokio::Transport::default()
        .upgrade(Version::V1Lazy)
        .authenticate(libp2p_noise::Config::new(key)?)
        .multiplex(yamux)
        .timeout(Duration::from_secs(20))
        .boxed();
    let config = libp2p_swarm::Config::with_executor(|task| drop(tokio::spawn(task)))
        .with_substream_upgrade_protocol_override(Version::V1Lazy)
        .with_idle_connection_timeout(Duration::from_secs(600));
    Ok(Swarm::new(transport, behaviour, key.public().to_peer_id(), config))
}

async fn next_ping(
    swarm: &mut Swarm<Application>,
    ours: ConnectionId,
) -> Result<Duration, Box<dyn Error>> {
    loop {
        match swarm.select_next_some().await {
            SwarmEvent::Behaviour(ApplicationEvent::Ping(ping)) if ping.connection == ours => {
                return Ok(ping.result?);
            }
            SwarmEvent::ConnectionClosed { connection_id, .. }
            | SwarmEvent::OutgoingConnectionError { connection_id, .. }
                if connection_id == ours =>
            {
                return Err("there is no connection to the friend".into());
            }
            _ => {}
        }
    }
}
