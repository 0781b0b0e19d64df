//! Requests that wait for their replies on one subscription.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::join;
use tempfile::TempDir;
use waku_adapter_smol::{
    Bytes, Client, ContentTopic, FailureCause, Interest, Item, Node, Outgoing, RequestError,
    Requester, Smol, StateDirectory, Subscription, timestamp,
};
use waku_tests::real::{TIMEOUT, chat, network, next_message, nodes, soon, tcp};

const MOMENT: Duration = Duration::from_millis(20);

fn reply_topic() -> ContentTopic {
    "/toychat/2/replies/proto".parse().unwrap()
}

fn request(text: &str) -> Outgoing {
    Outgoing::new(chat(), text.to_owned())
}

fn any_message(item: &Item) -> Option<Bytes> {
    if let Item::Message(message) = item { Some(message.payload().clone()) } else { None }
}

fn requester_of(client: &Client) -> Requester<Subscription> {
    Requester::new(client, client.subscribe([reply_topic()]).unwrap())
}

/// A node, a client that asks, and another that reads the requests.
struct Parties {
    nodes: Vec<Node>,
    asker: Client,
    requester: Requester<Subscription>,
    responder: Client,
    requests: Subscription,
}

impl Parties {
    async fn start() -> Self {
        let nodes = nodes::<Smol>(1).await;
        let start = || Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let asker = start();
        let responder = start();
        let replies = asker.subscribe([reply_topic()]).unwrap();
        let requests = responder.subscribe([chat()]).unwrap();
        replies.live_within(TIMEOUT).await.unwrap();
        requests.live_within(TIMEOUT).await.unwrap();
        Self { nodes, requester: Requester::new(&asker, replies), asker, responder, requests }
    }

    async fn next_request(&mut self) -> Bytes {
        next_message(&mut self.requests).await.payload().clone()
    }

    async fn reply(&self, text: impl Into<Bytes>) {
        let delivery = self.responder.send(reply_topic(), text).unwrap();
        soon("the outcome", delivery).await.into_result().unwrap();
    }

    /// Makes a request in a task of its own, which takes the reply that repeats its text.
    fn ask(&self, text: &'static str) -> smol::Task<Result<Bytes, RequestError>> {
        let requester = self.requester.clone();
        let pick = move |item: &Item| any_message(item).filter(|reply| reply == text);
        smol::spawn(async move { requester.request(request(text), 2 * TIMEOUT, pick).await })
    }
}

#[tokio::test]
async fn requests_of_several_tasks_get_their_own_replies_in_any_order() {
    let mut parties = Parties::start().await;
    let tasks = ["a", "b", "c"].map(|text| (text, parties.ask(text)));
    for _ in &tasks {
        parties.next_request().await;
    }
    // This request is the last to read the subscription, and is then never polled again.
    let requester = parties.requester.clone();
    let mut stalled = Box::pin(requester.request(request("d"), TIMEOUT, any_message));
    assert_eq!(stalled.as_mut().now_or_never(), None);

    for (text, task) in tasks.into_iter().rev() {
        parties.reply(text).await;
        assert_eq!(soon("the reply", task).await.unwrap(), text);
    }
    assert_eq!(stalled.await.unwrap(), "c");
}

#[tokio::test]
async fn reply_that_arrived_before_the_request_is_only_for_earlier_requests() {
    let mut parties = Parties::start().await;
    let mut witness = parties.asker.subscribe([reply_topic()]).unwrap();
    let requester = parties.requester.clone();
    let ask = |text| Box::pin(requester.request(request(text), TIMEOUT, any_message));

    parties.reply("for nobody").await;
    next_message(&mut witness).await;
    let mut first = ask("first");
    assert_eq!(first.as_mut().now_or_never(), None);
    parties.next_request().await;
    parties.reply("for the first").await;
    next_message(&mut witness).await;
    let mut second = ask("second");
    assert_eq!(second.as_mut().now_or_never(), None);
    parties.reply("for the second").await;

    assert_eq!(first.await.unwrap(), "for the first");
    assert_eq!(second.await.unwrap(), "for the second");
}

#[tokio::test]
async fn old_reply_that_a_store_brings_after_the_request_is_passed_over() {
    let mut parties = Parties::start().await;
    let ago = |seconds| timestamp(SystemTime::now() - Duration::from_secs(seconds));
    let old = Outgoing::new(reply_topic(), "old").timestamp(ago(4));
    soon("the outcome", parties.responder.send_message(old).unwrap()).await.into_result().unwrap();
    // A Store takes no timestamp that is over 20 s old, so the asker's clock adds to the age.
    let builder = Client::builder(network()).peers(tcp(&parties.nodes));
    let builder = builder.wall_clock(|| SystemTime::now() + Duration::from_secs(17));
    let asker = builder.configure(|config| config.clock_skew(Duration::ZERO)).spawn().unwrap();
    asker.pause();
    let replies = asker.subscribe(Interest::new([reply_topic()]).since(ago(60))).unwrap();
    let caught_up = replies.caught_up_within(TIMEOUT);
    let requester = Requester::new(&asker, replies);

    let respond = async {
        asker.resume();
        parties.next_request().await;
        caught_up.await.unwrap();
        assert_eq!(asker.stats().received_recovered, 1);
        parties.reply("new").await;
    };
    // Live messages are read first, so the old one is looked at before the new one is sent.
    let (reply, ()) =
        join(requester.request(request("hello"), TIMEOUT, any_message), respond).await;

    assert_eq!(reply.unwrap(), "new");
}

#[tokio::test]
async fn reply_that_is_published_during_an_outage_is_found() {
    let mut parties = Parties::start().await;
    let task = parties.ask("hello");
    parties.next_request().await;

    parties.asker.pause();
    parties.reply("hello").await;
    parties.asker.resume();

    assert_eq!(soon("the reply", task).await.unwrap(), "hello");
}

#[tokio::test]
async fn request_that_has_timed_out_or_was_dropped_does_not_go_out_later() {
    let mut parties = Parties::start().await;
    let requester = parties.requester.clone();
    parties.asker.pause();

    let error = requester.request(request("late"), MOMENT, any_message).await.unwrap_err();
    assert!(matches!(error, RequestError::TimedOut { may_have_gone_out: false, .. }), "{error}");
    assert_eq!(requester.request(request("dropped"), TIMEOUT, any_message).now_or_never(), None);

    parties.asker.resume();
    soon("the outcome", parties.asker.send(chat(), "next").unwrap()).await.into_result().unwrap();
    assert_eq!(parties.next_request().await, "next");
}

#[tokio::test]
async fn request_that_a_node_has_taken_may_have_gone_out() {
    let mut parties = Parties::start().await;
    let requester = parties.requester.clone();

    // On a starved machine, a short time can be up before the request leaves.
    let mut timeout = MOMENT;
    while !requester
        .request(request("a"), timeout, any_message)
        .await
        .unwrap_err()
        .may_have_gone_out()
    {
        timeout *= 2;
        assert!(timeout < TIMEOUT / 4, "no request is said to have gone out");
    }

    let task = parties.ask("b");
    while parties.next_request().await != "b" {}
    soon("the shutdown", parties.asker.shutdown(TIMEOUT)).await.unwrap();
    assert_eq!(soon("the end", task).await, Err(RequestError::Closed));
}

#[tokio::test]
async fn send_that_is_refused_or_fails_ends_the_request_early() {
    let client = Client::builder(network()).spawn().unwrap();
    let requester = requester_of(&client);
    let fail = async |request| {
        soon("the error", requester.request(request, Duration::MAX, any_message)).await.unwrap_err()
    };

    let refused = fail(Outgoing::new(chat(), vec![0; 1 << 20])).await;
    assert!(matches!(refused, RequestError::Refused(_)), "{refused}");
    let failed = fail(request("hello").time_to_live(MOMENT)).await;
    assert!(matches!(&failed, RequestError::Failed(it) if it.cause() == FailureCause::Expired));
    assert!(!refused.may_have_gone_out() && !failed.may_have_gone_out());
}

#[tokio::test]
async fn request_that_storage_has_kept_expires_with_its_timeout() {
    const HOUR: Duration = Duration::from_secs(3600);
    let directory = TempDir::new().unwrap();
    let builder = || Client::builder(network()).storage(StateDirectory::open(&directory).unwrap());
    let client = builder().spawn().unwrap();
    let requester = requester_of(&client);
    let asked = requester.request(request("hello").time_to_live(24 * HOUR), HOUR, any_message);
    let (reply, closed) = soon("the end", join(asked, client.shutdown(Duration::ZERO))).await;
    closed.unwrap();
    assert!(reply.unwrap_err().may_have_gone_out());

    let later = builder().wall_clock(|| SystemTime::now() + 2 * HOUR).spawn().unwrap();

    let [delivery] = later.resumed().try_into().unwrap();
    let failure = soon("the outcome", delivery).await.into_result().unwrap_err();
    assert_eq!(failure.cause(), FailureCause::Expired);
}
