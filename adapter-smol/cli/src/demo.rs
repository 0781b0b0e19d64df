//! `waku demo`.

use std::fmt;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Serialize;
use smol::Timer;
use smol::future::{Boxed, FutureExt};
use waku_adapter_smol::proto::Host;
use waku_adapter_smol::{
    Builder, Client, ContentTopic, Listener, Network, Node, PeerAddress, PeerKey, PubsubTopic,
    Runtime, Smol, Socket,
};

use crate::output::Output;
use crate::trial::{Plan, Trial};

/// A cluster id that no public network uses.
const CLUSTER: u16 = 66;
const NAMES: [char; 3] = ['A', 'B', 'C'];
const MESSAGES: usize = 240;
const INTERVAL: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Each fault, with the number of sent messages after which it happens.
const SCRIPT: [(usize, Fault); 6] = [
    (20, Fault::Kill(0)),
    (50, Fault::Restart(0)),
    (90, Fault::Kill(1)),
    (120, Fault::Restart(1)),
    (160, Fault::Offline),
    (200, Fault::Online),
];

/// Something that happens during the demo. A number is the index of a node.
#[derive(Clone, Copy)]
enum Fault {
    Kill(usize),
    Restart(usize),
    Offline,
    Online,
}

/// Watch messages get through while nodes die and the receiver goes offline
#[derive(clap::Args)]
pub(crate) struct Demo {}

#[derive(Serialize)]
#[serde(tag = "event", rename = "step")]
struct Step {
    sent: usize,
    delivered: usize,
    what: String,
}

impl Demo {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let topic: ContentTopic = "/waku-demo/1/numbers/text".parse()?;
        let network = Network::cluster(CLUSTER, 8);
        let mut fleet = Fleet::start(&network, &network.route(&topic)?).await?;
        let alice = Client::builder(network.clone()).peers(fleet.addresses()).spawn()?;
        let bobs_network = Switchable::default();
        let bob = Builder::new(bobs_network.clone(), network).peers(fleet.addresses()).spawn()?;
        let subscription = bob.subscribe([topic.clone()])?;

        let plan = Plan { topic, count: MESSAGES, interval: INTERVAL, size: 0, timeout: TIMEOUT };
        let trial = Trial::new(plan, output);
        let script = async {
            let opening = format!("Alice sends Bob {MESSAGES} messages through nodes A, B and C");
            print_step(&trial, output, opening).await?;
            for (after, fault) in SCRIPT {
                trial.until(|counts| counts.sent >= after).await;
                print_recovered(&trial, output).await?;
                match fault {
                    Fault::Kill(index) => fleet.kill(index).await,
                    Fault::Restart(index) => fleet.restart(index)?,
                    Fault::Offline | Fault::Online => {
                        let is_off = matches!(fault, Fault::Offline);
                        bobs_network.is_off.store(is_off, Ordering::Relaxed);
                        bob.network_changed();
                    }
                }
                print_step(&trial, output, fault.to_string()).await?;
            }
            trial.until(|counts| counts.delivered == counts.sent).await;
            print_recovered(&trial, output).await?;
            pending().await
        };
        script.or(trial.run(&alice, subscription)).await?;
        trial.report(output).await
    }
}

async fn print_step(trial: &Trial, output: &mut Output, what: String) -> io::Result<()> {
    let counts = trial.counts();
    let step = Step { sent: counts.sent, delivered: counts.delivered, what };
    if output.is_json() {
        return output.print(&step).await;
    }
    trial.bar.suspend(|| io::Write::write_fmt(&mut io::stdout(), format_args!("{step}\n")))
}

/// Prints a step for each run of consecutive messages that has come from a Store since the last
/// call.
async fn print_recovered(trial: &Trial, output: &mut Output) -> io::Result<()> {
    let mut numbers = trial.take_recovered();
    numbers.sort_unstable();
    for run in numbers.chunk_by(|a, b| a + 1 == *b) {
        let which = match run {
            [first, .., last] => format!("messages {} to {}", first + 1, last + 1),
            _ => format!("message {}", run[0] + 1),
        };
        print_step(trial, output, format!("Bob has recovered {which} from Store")).await?;
    }
    Ok(())
}

/// Three nodes on loopback, each of which can come back at its address.
struct Fleet {
    network: Network,
    /// The address and key of each node, which stay the same when it restarts.
    identities: Vec<(PeerAddress, PeerKey)>,
    running: Vec<Option<Node>>,
}

impl Fleet {
    async fn start(network: &Network, topic: &PubsubTopic) -> anyhow::Result<Self> {
        let mut fleet =
            Self { network: network.clone(), identities: Vec::new(), running: Vec::new() };
        for _ in NAMES {
            let builder = Node::builder(network.clone()).listen("/ip4/127.0.0.1/tcp/0".parse()?);
            let node = builder.peers(fleet.addresses()).spawn()?;
            fleet.identities.push((node.addresses()[0].clone(), node.key().clone()));
            fleet.running.push(Some(node));
        }
        let start = Instant::now();
        while fleet.running.iter().flatten().any(|node| node.mesh_size(topic) < NAMES.len() - 1) {
            ensure!(start.elapsed() < TIMEOUT, "the nodes did not find each other on loopback");
            Timer::after(INTERVAL).await;
        }
        Ok(fleet)
    }

    fn addresses(&self) -> Vec<PeerAddress> {
        self.identities.iter().map(|(address, _)| address.clone()).collect()
    }

    async fn kill(&mut self, index: usize) {
        if let Some(node) = self.running[index].take() {
            node.stop().await;
        }
    }

    fn restart(&mut self, index: usize) -> anyhow::Result<()> {
        let (address, key) = &self.identities[index];
        let others = self.addresses().into_iter().filter(|other| other != address);
        let builder = Node::builder(self.network.clone()).listen(address.address().clone());
        self.running[index] = Some(builder.key(key.clone()).peers(others).spawn()?);
        Ok(())
    }
}

/// smol, on a device whose network can be switched off.
#[derive(Clone, Default)]
struct Switchable {
    is_off: Arc<AtomicBool>,
}

impl Runtime for Switchable {
    fn spawn(&self, future: Boxed<()>) {
        Smol.spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> Boxed<()> {
        Smol.sleep_until(deadline)
    }

    fn dial(&self, host: Host, port: u16) -> Boxed<io::Result<Box<dyn Socket>>> {
        if self.is_off.load(Ordering::Relaxed) {
            return async { Err(io::ErrorKind::NetworkUnreachable.into()) }.boxed();
        }
        Smol.dial(host, port)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        Smol.listen(address)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Kill(index) => write!(f, "Node {} is killed", NAMES[index]),
            Self::Restart(index) => write!(f, "Node {} is back, with an empty Store", NAMES[index]),
            Self::Offline => write!(f, "Bob goes offline"),
            Self::Online => write!(f, "Bob is online again"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:3} sent {:3} delivered  {}", self.sent, self.delivered, self.what)
    }
}
