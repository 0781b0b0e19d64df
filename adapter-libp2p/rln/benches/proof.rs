//! The CPU time of a proof beside that of the `rln` crate alone, and what proving does to the
//! latency of live messages.

use std::time::{Duration, Instant};

use rln::prelude::{
    Fr, RLNBuilder, RLNMerkleProof, RLNPartialWitnessInput, RLNWitnessInput, SecretFr,
};
use rustix::time::{ClockId, clock_gettime};
use smol::Timer;
use smol::future::FutureExt;
use tempfile::TempDir;
use waku_adapter_smol::rln::{Allowance, ProofRequest};
use waku_adapter_smol::{Bytes, Client, ContentTopic, Node, Smol, Subscription};
use waku_rln::{Contract, Credential, Member, Settings};
use waku_tests::chain::{Chain, KEYSTORE, LIMIT, PASSWORD};
use waku_tests::real::{chat, network, next_message, nodes, tcp};

/// How many proofs each side makes. They take turns, so that both meet the same machine.
const ROUNDS: usize = 15;
/// How many live messages are timed in each state. Those take about as long as ten proofs.
const LIVE_MESSAGES: usize = 200;
const LIVE_INTERVAL: Duration = Duration::from_millis(10);

fn main() {
    smol::block_on(async {
        let (chain, nodes) = (Chain::start(None), nodes::<Smol>(1).await);
        compare_cpu(&chain, &nodes).await;
        compare_latency(&chain, &nodes).await;
    });
}

async fn open(chain: &Chain, directory: &TempDir) -> Member {
    let credential = Credential::from_keystore(KEYSTORE.as_bytes(), PASSWORD, None).unwrap();
    let connector = Client::builder(network()).connector();
    let contract = Contract::new(connector, &chain.url(), &credential).unwrap();
    // With short epochs, the quota never holds the prover up.
    let settings = Settings::new(directory.path()).epoch_seconds(1).assume_unused(true);
    Member::open(credential, contract, &settings).await.unwrap()
}

async fn compare_cpu(chain: &Chain, nodes: &[Node]) {
    let directory = TempDir::new().unwrap();
    let member = open(chain, &directory).await;
    let request = request_of_a_client(nodes).await;
    // This waits for the part that the member computes once.
    member.prove(&request).await.unwrap();

    let rln = RLNBuilder::stateless().build();
    let input = RLNWitnessInput::new_single()
        .identity_secret(SecretFr::from(&mut Fr::from(1)))
        .user_message_limit(Fr::from(LIMIT))
        .merkle_proof(RLNMerkleProof::new(chain.state().path.map(Fr::from).into(), vec![0; 20]))
        .x(rln::prelude::hash_to_field_le(b"signal"))
        .external_nullifier(rln::prelude::hash_to_field_le(b"epoch"))
        .message_id(Fr::from(0))
        .build()
        .unwrap();
    let partial = rln.generate_partial_proof(&RLNPartialWitnessInput::from(&input)).unwrap();

    let (mut ours, mut finishing, mut whole) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(cpu_time(async { member.prove(&request).await.unwrap() }).await);
        finishing.push(cpu_time(async { rln.finish_proof(&partial, &input).unwrap() }).await);
        whole.push(cpu_time(async { rln.generate_proof(&input).unwrap() }).await);
    }
    let [ours, finishing, whole] = [ours, finishing, whole].map(|times| percentile(times, 50));
    println!("CPU for a proof, median of {ROUNDS}:");
    println!("  waku-rln                    {ours:.1?}");
    for (name, time) in [("rln, with its partial proof", finishing), ("rln, without", whole)] {
        println!(
            "  {name:27} {time:.1?}; ours takes {:.2} times that",
            ours.div_duration_f64(time)
        );
    }
}

/// Only a client makes requests, so this has one send a message.
async fn request_of_a_client(nodes: &[Node]) -> ProofRequest {
    let (sender, requests) = smol::channel::bounded(1);
    let allowance = Allowance::new(0, LIMIT, 600).assume_unused(true);
    let builder = Client::builder(network()).peers(tcp(nodes)).member(allowance, move |request| {
        sender.try_send(request).unwrap();
        async { Err::<Bytes, _>("the request has been taken") }
    });
    let client = builder.spawn().unwrap();
    client.send(chat(), vec![0; 256]).unwrap();
    requests.recv().await.unwrap()
}

/// The CPU time of all threads of the process while `work` runs.
async fn cpu_time<T>(work: impl Future<Output = T>) -> Duration {
    let read = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let before = read();
    std::hint::black_box(work.await);
    read() - before
}

async fn compare_latency(chain: &Chain, nodes: &[Node]) {
    let directory = TempDir::new().unwrap();
    let builder = || Client::builder(network()).peers(tcp(nodes));
    let member = open(chain, &directory).await.attach(builder()).spawn().unwrap();
    let other = builder().spawn().unwrap();
    let mut subscription = member.subscribe([chat()]).unwrap();
    subscription.live().await.unwrap();
    let elsewhere: ContentTopic = "/toychat/2/elsewhere/proto".parse().unwrap();
    let send = async || member.send(elsewhere.clone(), "proved").unwrap();
    send().await.await.into_result().unwrap();

    let idle = latencies(&other, &mut subscription).await;
    let keep_proving = async {
        loop {
            // Waiting for one outcome leaves the prover busy with the others.
            let mut deliveries = Vec::new();
            for _ in 0..10 * LIMIT {
                deliveries.push(send().await);
            }
            futures::future::join_all(deliveries).await;
        }
    };
    let proving = latencies(&other, &mut subscription).or(keep_proving).await;

    println!("Latency of {LIVE_MESSAGES} live messages to a member:");
    for share in [50, 95] {
        let [idle, proving] = [&idle, &proving].map(|times| percentile(times.clone(), share));
        let ratio = proving.div_duration_f64(idle);
        println!(
            "  p{share}: {idle:.2?} idle, {proving:.2?} while it proves, or {ratio:.2} times that"
        );
    }
}

async fn latencies(sender: &Client, subscription: &mut Subscription) -> Vec<Duration> {
    let mut times = Vec::new();
    for _ in 0..LIVE_MESSAGES {
        let start = Instant::now();
        sender.send(chat(), "live").unwrap();
        next_message(subscription).await;
        times.push(start.elapsed());
        Timer::after(LIVE_INTERVAL).await;
    }
    times
}

fn percentile(mut times: Vec<Duration>, share: usize) -> Duration {
    times.sort();
    times[times.len() * share / 100]
}
