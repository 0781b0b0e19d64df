//! A `Member` that the application drives itself, with the simulator's session as its carrier.

use std::iter::from_fn;

use waku_machine::channel::{self, Channel, Member};
use waku_machine::proto::cipher::Plain;
use waku_machine::{Item, Notification, QueryId, SubscriptionId};
use waku_sim::{Application, BOB, ClientSpec, Session, World, millis, secs, seed};

use super::participant::{add_participants, lobby};

/// Reads the lobby, and drives its member ten times a second.
#[derive(Default)]
struct Reader {
    member: Option<Member>,
    items: Vec<channel::Item>,
}

impl Reader {
    fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("it joins at the start")
    }
}

impl Application for Reader {
    fn start(&mut self, client: &mut Session) {
        let channel = Channel::new(lobby(), 1, client.now()).unwrap();
        self.member = Some(Member::join(client.now(), client, channel, Plain).unwrap());
        self.wake(client);
    }

    fn item(&mut self, client: &mut Session, subscription: SubscriptionId, item: &Item) {
        self.member().handle_item(client.now(), subscription, item);
    }

    fn history(&mut self, client: &mut Session, query: QueryId, item: Option<&Item>) {
        self.member().handle_history(client.now(), query, item);
    }

    fn notification(&mut self, client: &mut Session, notification: &Notification) {
        self.member().handle_notification(client.now(), notification);
    }

    fn wake(&mut self, client: &mut Session) {
        self.member().drive(client.now(), client);
        let items: Vec<_> = from_fn(|| self.member().channel_mut().poll_received()).collect();
        self.items.extend(items);
        client.wake_after(millis(100));
    }
}

#[test]
fn member_that_joins_late_fetches_what_it_missed_and_acknowledges_it() {
    let (mut world, all) = add_participants(World::new(seed(1)).nodes(1), [ClientSpec::new()]);
    all[0].join(&mut world, lobby().resend_wait(secs(3600)), Plain);
    all[0].send(&mut world, "early");
    world.run_for(secs(60));

    let mut world = world.with_client(ClientSpec::new().application(Reader::default()));
    world.settle();
    all[0].send(&mut world, "live");
    world.run_for(secs(10));

    let items = &world.application::<Reader>(BOB).unwrap().items;
    let [channel::Item::Message(early), channel::Item::Message(live)] = &items[..] else {
        panic!("{items:?}")
    };
    assert!(early.content() == "early" && early.is_recovered());
    assert_eq!(live.content(), "live");
    assert_eq!(all[0].confirmed(), 2);
}
