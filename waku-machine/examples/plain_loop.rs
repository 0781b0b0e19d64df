//! Drives the bare client from a plain loop, with no executor, no socket and no clock.
//!
//! ```sh
//! cargo run -p waku-machine --example plain_loop
//! ```
//!
//! Its one peer is a service node in the same process, so "the network" only turns the commands of
//! one machine into events for the other. A real loop writes to sockets and sleeps.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use waku_machine::proto::identify::Identify;
use waku_machine::proto::{Bytes, PeerAddress, Protocol, Timestamp, Wire};
use waku_machine::relay::{PublishError, RelayCommand, RelayEvent};
use waku_machine::service::{Node, NodeConfig};
use waku_machine::{
    Client, CloseCause, Command, Config, ConnectionId, Event, Instant, Item, Network, Notification,
    Now, Outgoing, StreamError, StreamId,
};

const NODE: &str = "/ip4/127.0.0.1/tcp/1/p2p/16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb";
/// A real transport derives this from the `identity` of each dial.
const CLIENT: &str = "16Uiu2HAm7yMXma7pUUZR84YZ4jct33pSu6tAuHFEJRSGtF2DRHzc";
const LOBBY: &str = "/toychat/2/lobby/proto";

fn main() -> Result<(), Box<dyn Error>> {
    let network = Network::cluster(66, 8);
    let address: PeerAddress = NODE.parse()?;
    let mut now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
    let mut node = Node::new(NodeConfig::new(network.clone()).standalone(true), 1, now)?;
    let mut client = Client::new(Config::new(network).peer(address), 2, now)?;
    let lobby = client.subscribe(now, [LOBBY.parse()?])?;

    // Nothing breaks here, so the first dial is the only one.
    let Some(Command::Dial { connection, address, .. }) = client.poll_command() else {
        return Err("the client did not dial".into());
    };
    let mut dialer = End { connection, streams: HashMap::new() };
    let mut listener = End { connection: ConnectionId::inbound(0), streams: HashMap::new() };
    client.handle(now, Event::Connected { connection, peer: address.peer() });
    node.handle(now, Event::Connected { connection: listener.connection, peer: CLIENT.parse()? });

    let mut received = Vec::new();
    loop {
        if let Some(command) = client.poll_command() {
            // The transport holds the key, so it answers identify in the node's place.
            if let Command::Open { stream, protocol: Protocol::Identify } = command {
                let bytes =
                    Identify::new(Bytes::new(), node.protocols().map(Protocol::id)).to_frame();
                client.handle(now, Event::Opened { stream });
                client.handle(now, Event::Received { stream, bytes });
                client.handle(now, Event::Ended { stream });
                continue;
            }
            let events = carry_out(command, &mut dialer, &mut listener);
            if let Some(event) = events.near {
                client.handle(now, event);
            }
            if let Some(event) = events.far {
                node.handle(now, event);
            }
        } else if let Some(command) = node.poll_command() {
            let events = carry_out(command, &mut listener, &mut dialer);
            if let Some(event) = events.near {
                node.handle(now, event);
            }
            if let Some(event) = events.far {
                client.handle(now, event);
            }
        } else if let Some(command) = node.poll_relay() {
            // The node has no relay peers. Being standalone, it reports success all the same.
            if let RelayCommand::Publish { id, .. } = command {
                let result = Err(PublishError::NoPeers);
                node.handle_relay(now, RelayEvent::Published { id, result });
            }
        } else if let Some(notification) = client.poll_notification() {
            println!("{notification:?}");
            match notification {
                Notification::Live(_) => {
                    client.send(now, Outgoing::new(LOBBY.parse()?, "hello"))?;
                }
                Notification::Readable(_) => {
                    while let Some(item) = client.poll_received(now, lobby) {
                        received.push(item);
                    }
                    client.shutdown(now, Duration::from_secs(10));
                }
                Notification::Closed => break,
                _ => {}
            }
        } else {
            // Nothing is left to do until a deadline, so time jumps there.
            let deadlines = [client.poll_timeout(), node.poll_timeout()];
            let next = deadlines.into_iter().flatten().min().ok_or("nothing is due")?;
            assert!(next.since(Instant::ZERO) < Duration::from_secs(60), "no message came");
            now = now + next.since(now.monotonic());
            client.handle_timeout(now);
            node.handle_timeout(now);
        }
    }

    assert!(
        matches!(&received[..], [Item::Message(it)] if it.payload() == "hello"),
        "{received:?}"
    );
    Ok(())
}

/// One connection, seen from one end.
struct End {
    connection: ConnectionId,
    /// For each of our streams, the id by which the other end knows it.
    streams: HashMap<StreamId, StreamId>,
}

/// The events that one command causes.
#[derive(Default)]
struct Events {
    /// For the machine that gave the command.
    near: Option<Event>,
    /// For the machine at the other end of the connection.
    far: Option<Event>,
}

/// Carries out a command that the machine at the `near` end of an open connection gave.
fn carry_out(command: Command, near: &mut End, far: &mut End) -> Events {
    let mut events = Events::default();
    match command {
        Command::Open { stream, protocol } => {
            let far_stream = StreamId::inbound(far.connection, far.streams.len() as u64);
            near.streams.insert(stream, far_stream);
            far.streams.insert(far_stream, stream);
            events.near = Some(Event::Opened { stream });
            events.far = Some(Event::Incoming { stream: far_stream, protocol });
        }
        Command::Write { stream, bytes } => {
            events.near = Some(Event::Written { stream, len: bytes.len() });
            events.far = near.streams.get(&stream).map(|&stream| Event::Received { stream, bytes });
        }
        Command::Finish { stream } => {
            events.far = near.streams.get(&stream).map(|&stream| Event::Ended { stream });
        }
        Command::Reset { stream } => {
            let error = StreamError::Reset;
            events.far = near.streams.get(&stream).map(|&stream| Event::Failed { stream, error });
        }
        Command::Disconnect { .. } => {
            let cause = CloseCause::ByPeer;
            events.far = Some(Event::Closed { connection: far.connection, cause });
        }
        other => unreachable!("{other:?} needs a setting that is off"),
    }
    events
}
