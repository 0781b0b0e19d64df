//! Each example does what it says.

#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-libp2p/examples/bot.rs"]
mod bot;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-smol/examples/chat_on_threads.rs"]
mod chat_on_threads;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-smol/examples/group_chat.rs"]
mod group_chat;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-smol/examples/lean_subscriber.rs"]
mod lean_subscriber;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-libp2p/examples/own_swarm.rs"]
mod own_swarm;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-smol/examples/sequence_numbers.rs"]
mod sequence_numbers;
#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-libp2p/examples/wallet.rs"]
mod wallet;

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use libp2p_identity::Keypair;
use libp2p_swarm::SwarmEvent;
use serde_json::{Value, json};
use smol::future::zip;
use waku_adapter_smol::encryption::SymmetricKey;
use waku_adapter_smol::{Bytes, Client, Network, Smol, StreamExt, blocking};
use waku_tests::proxy::{Proxy, hidden};
use waku_tests::real::{TIMEOUT, chat, network, next_message, nodes, nodes_on, soon, tcp, until};

#[tokio::test]
async fn bot_answers_what_came_while_it_was_down_and_nothing_twice() {
    let nodes = nodes::<Smol>(2).await;
    let state = tempfile::tempdir().unwrap();
    let user = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let mut lobby = user.subscribe([bot::LOBBY.parse().unwrap()]).unwrap();
    let ping = async |number: u8| {
        let delivery = user.send(bot::LOBBY.parse().unwrap(), format!("ping {number}")).unwrap();
        soon("the outcome", delivery).await.into_result().unwrap();
    };
    let log = RefCell::new(Vec::new());

    for number in [1, 2] {
        if number == 2 {
            ping(number).await;
        }
        let client = bot::start(state.path(), tcp(&nodes)).unwrap();
        let talk = async {
            if number == 1 {
                ping(number).await;
            }
            while next_message(&mut lobby).await.payload() != &format!("pong {number}") {}
            client.shutdown(TIMEOUT).await.unwrap();
        };
        let answer = bot::answer(&client, |text| log.borrow_mut().push(text));
        let (answered, ()) = soon("the bot", zip(answer, talk)).await;
        answered.unwrap();
    }
    assert_eq!(log.into_inner(), [r#"answered b"ping 1""#, r#"answered b"ping 2""#]);
}

/// Runs the wallet through `proxy`, against a broadcaster that has announced two fees. The
/// broadcaster awaits `before_response` once it has the request, and calls `after_response` last.
async fn run_wallet(
    proxy: &Proxy,
    before_response: impl AsyncFnOnce(),
    after_response: impl FnOnce(),
) -> Bytes {
    let network = Network::shard(5, 1);
    let nodes = nodes_on::<Smol>(network.clone(), 3).await;
    let broadcaster = Client::builder(network).peers(tcp(&nodes)).spawn().unwrap();
    let say = async |topic: &str, text: &str| {
        let delivery = broadcaster.send(topic.parse().unwrap(), text.to_owned()).unwrap();
        soon("the outcome", delivery).await.into_result().unwrap();
    };
    let mut requests = broadcaster.subscribe([wallet::REQUESTS.parse().unwrap()]).unwrap();
    say(wallet::FEES, "6").await;
    say(wallet::FEES, "7").await;

    let answer = async {
        let request = next_message(&mut requests).await;
        let (id, order) = str::from_utf8(request.payload()).unwrap().split_once(' ').unwrap();
        assert_eq!(order, "pay 7");
        before_response().await;
        say(wallet::RESPONSES, "0123456789abcdef for somebody else").await;
        say(wallet::RESPONSES, &format!("{id} paid")).await;
        after_response();
    };
    let wallet = async {
        wallet::transact(proxy.address, tcp(&nodes).iter().map(hidden).collect()).await.unwrap()
    };
    zip(wallet, answer).await.0
}

#[tokio::test]
async fn wallet_takes_the_latest_stored_fee_and_its_own_response_through_the_proxy() {
    let proxy = Proxy::start();

    assert_eq!(run_wallet(&proxy, async || {}, || {}).await, "paid");
    assert!(proxy.requests().iter().any(|(host, _)| host == "node.invalid"));
}

#[tokio::test]
async fn wallet_finds_a_response_that_came_while_its_proxy_was_down() {
    let proxy = Proxy::start();
    let go_down = async || {
        proxy.set_down(true);
        until("the connections to close", || proxy.open() == 0).await;
        smol::Timer::after(Duration::from_secs(2)).await;
    };

    assert_eq!(run_wallet(&proxy, go_down, || proxy.set_down(false)).await, "paid");
}

#[test]
fn chat_on_threads_hears_a_room_only_while_it_is_there() {
    let nodes = smol::block_on(nodes::<Smol>(2));
    let (typed, lines) = mpsc::channel();
    let (show, screen) = mpsc::channel();
    let peers = tcp(&nodes);
    let chat = thread::spawn(move || {
        chat_on_threads::chat(peers, lines, |text| show.send(text).unwrap()).unwrap();
    });
    let next = || screen.recv_timeout(TIMEOUT).unwrap();
    let enter = |line: &str| {
        typed.send(line.into()).unwrap();
        next()
    };
    let other = blocking::Client::start(Client::builder(network()).peers(tcp(&nodes))).unwrap();
    let say = |room, text| other.send(chat_on_threads::room(room).unwrap(), text).unwrap().wait();

    assert_eq!(enter("/join red"), "joined red");
    assert_eq!(enter("red hello"), r#""/toychat/2/red/proto" "hello""#);
    assert_eq!(enter("/join blue"), "joined blue");
    assert_eq!(enter("/leave red"), "left red");
    say("red", "unheard").into_result().unwrap();
    say("blue", "heard").into_result().unwrap();
    assert_eq!(next(), r#""/toychat/2/blue/proto" "heard""#);

    drop(typed);
    chat.join().unwrap();
    assert_eq!(screen.try_iter().count(), 0);
}

#[test]
fn lean_subscriber_prints_text_and_bytes_and_ends_when_its_reader_leaves() {
    let nodes = smol::block_on(nodes::<Smol>(2));
    let options =
        lean_subscriber::Options { network: network(), peers: tcp(&nodes), topics: vec![chat()] };
    let (reader, mut writer) = io::pipe().unwrap();
    let subscriber = thread::spawn(move || {
        let run = lean_subscriber::run(options, async |batch| writer.write_all(&batch));
        let result = waku_adapter_smol::block_on(soon("the end", run));
        result.unwrap().unwrap_err().downcast::<io::Error>().unwrap().kind()
    });
    let mut lines = BufReader::new(reader).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let publisher = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let send = |payload: &'static [u8]| {
        smol::block_on(soon("the send", publisher.send(chat(), payload).unwrap().sent())).unwrap()
    };
    assert_eq!(next(), json!({ "event": "subscribed" }));

    let hash = send(b"a \"quote\"\n").to_string();
    let expected = json!({
        "event": "message",
        "topic": chat().as_str(),
        "hash": hash,
        "recovered": false,
        "payload": "a \"quote\"\n",
    });
    assert_eq!(next(), expected);
    send(b"\xff");
    assert_eq!(next()["payload_base64"], "/w==");

    drop(lines);
    send(b"unread");
    assert_eq!(subscriber.join().unwrap(), io::ErrorKind::BrokenPipe);
}

#[test]
fn lean_subscriber_names_what_is_wrong_with_its_flags() {
    for (flags, expected) in [
        ("--cluster 66 --shards 8", "a flag is missing"),
        ("--cluster", "--cluster needs a value"),
        ("--shards many", "--shards cannot be \"many\""),
        ("--relay", "\"--relay\" is no flag"),
    ] {
        let options = lean_subscriber::parse_options(flags.split(' ').map(String::from));
        let error = options.err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[tokio::test]
async fn own_swarm_keeps_its_connection_when_the_client_shuts_down() {
    let nodes = nodes::<Smol>(1).await;
    let mut friend = own_swarm::swarm(&Keypair::generate_ed25519(), own_swarm::ping()).unwrap();
    friend.listen_on("/ip4/127.0.0.1/tcp/0".parse().unwrap()).unwrap();
    let Some(SwarmEvent::NewListenAddr { address, .. }) = friend.next().await else { panic!() };
    tokio::spawn(friend.for_each(async |_| {}));
    let reader = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let mut reports = reader.subscribe([own_swarm::TOPIC.parse().unwrap()]).unwrap();

    soon("the example", own_swarm::report(tcp(&nodes).remove(0), address)).await.unwrap();
    assert!(next_message(&mut reports).await.payload().starts_with(b"my friend is "));
}

#[test]
fn group_chat_shows_the_others_lines_in_order() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let key = SymmetricKey::from_bytes(&[3; 32]);
        let (bobs_keyboard, bobs_lines) = smol::channel::unbounded();
        let (show, screen) = mpsc::channel();
        let bob = group_chat::chat(key.clone(), tcp(&nodes), Box::pin(bobs_lines), |it| {
            show.send(it).unwrap()
        });
        let alice = async {
            let lines = smol::stream::iter(["one", "two", "one"].map(String::from));
            group_chat::chat(key, tcp(&nodes), lines, |text| panic!("{text}")).await.unwrap();
            drop(bobs_keyboard);
        };
        let (bobs_end, ()) = soon("the chat", zip(bob, alice)).await;
        bobs_end.unwrap();
        assert!(screen.try_iter().eq([r#""one""#, r#""two""#, r#""one""#]));
    });
}

#[test]
fn sequence_numbers_show_what_was_dropped() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let holes =
            soon("the example", sequence_numbers::holes(tcp(&nodes).remove(0))).await.unwrap();
        // A fifth of 100 falls outside this range less than once in a billion runs.
        assert!((1..=sequence_numbers::LINES as usize / 2).contains(&holes.len()), "{holes:?}");
    });
}

/// Such a loop ends at the first gap, and whoever copies it silently stops receiving.
#[test]
fn no_example_loops_on_one_kind_of_item() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = [
        "",
        "docs",
        "adapter-libp2p/src",
        "adapter-libp2p/examples",
        "adapter-smol/src",
        "adapter-smol/examples",
        "adapter-smol/examples/messenger",
        "docs/recipes",
    ];
    let entries = folders.iter().flat_map(|folder| std::fs::read_dir(root.join(folder)).unwrap());
    for path in entries.map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let mut loops = text.lines().filter(|line| line.contains("while let Some("));
        assert_eq!(loops.find(|line| line.contains("::Message(")), None, "{path:?}");
    }
}
