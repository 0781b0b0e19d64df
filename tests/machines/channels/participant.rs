//! An application on a simulated client that takes part in a channel.

use std::cell::{Ref, RefCell};
use std::iter::from_fn;
use std::rc::Rc;

use waku_machine::channel::{self, Channel, Config, Member, MessageId, Outcome, Progress};
use waku_machine::proto::{Bytes, Cipher};
use waku_machine::{Instant, Item, Notification, QueryId, SubscriptionId};
use waku_sim::{Application, CHAT, ClientId, ClientSpec, Session, World, topic};

pub(crate) fn lobby() -> Config {
    Config::new(topic(CHAT), "lobby".parse().unwrap())
}

pub(crate) struct State {
    pub(crate) member: Member,
    pub(crate) items: Vec<channel::Item>,
    pub(crate) outcomes: Vec<(MessageId, Outcome)>,
    alarm: Option<Instant>,
}

/// A handle that the test and the simulator share.
#[derive(Clone)]
pub(crate) struct Participant {
    client: ClientId,
    state: Rc<RefCell<Option<State>>>,
}

impl Participant {
    pub(crate) fn join(&self, world: &mut World, config: Config, cipher: impl Cipher + 'static) {
        let seed = world.trace_hash() ^ self.client.0 as u64;
        let mut client = world.client(self.client);
        let channel = Channel::new(config, seed, client.now()).unwrap();
        let member = Member::join(client.now(), &mut client, channel, cipher).unwrap();
        self.state.replace(Some(State { member, items: vec![], outcomes: vec![], alarm: None }));
        self.drive(&mut client, |_, _| ());
    }

    pub(crate) fn send(&self, world: &mut World, content: impl Into<Bytes>) -> MessageId {
        let send = |member: &mut Member, client: &mut Session| {
            member.channel_mut().send(client.now(), content).unwrap()
        };
        self.drive(&mut world.client(self.client), send).expect("it has joined")
    }

    pub(crate) fn leave(&self, world: &mut World) {
        let leave = |member: &mut Member, client: &mut Session| member.leave(client.now(), client);
        self.drive(&mut world.client(self.client), leave);
    }

    pub(crate) fn state(&self) -> Ref<'_, State> {
        Ref::map(self.state.borrow(), |state| state.as_ref().expect("it has joined"))
    }

    pub(crate) fn stats(&self) -> channel::Stats {
        self.state().member.channel().stats()
    }

    /// Each content that it has read, and `lost` for each loss.
    pub(crate) fn read(&self) -> Vec<String> {
        let show = |item: &channel::Item| match item {
            channel::Item::Message(it) => String::from_utf8(it.content().to_vec()).unwrap(),
            _ => "lost".into(),
        };
        self.state().items.iter().map(show).collect()
    }

    pub(crate) fn confirmed(&self) -> usize {
        self.state().outcomes.iter().filter(|it| matches!(it.1, Outcome::Confirmed { .. })).count()
    }

    /// Makes one call on the member, and then all that must follow any call.
    fn drive<T>(
        &self,
        client: &mut Session,
        call: impl FnOnce(&mut Member, &mut Session) -> T,
    ) -> Option<T> {
        let (mut state, now) = (self.state.borrow_mut(), client.now());
        let State { member, items, outcomes, alarm } = state.as_mut()?;
        let returned = call(member, client);
        member.drive(now, client);

        let channel = member.channel_mut();
        items.extend(from_fn(|| channel.poll_received()));
        for (id, progress) in from_fn(|| channel.poll_progress()) {
            if let Progress::Done(outcome) = progress {
                outcomes.push((id, outcome));
            }
        }
        if let Some(due) = channel.poll_timeout()
            && alarm.is_none_or(|set| set <= now.monotonic() || due < set)
        {
            client.wake_after(alarm.insert(due).since(now.monotonic()));
        }
        Some(returned)
    }
}

impl Application for Participant {
    fn item(&mut self, client: &mut Session, subscription: SubscriptionId, item: &Item) {
        self.drive(client, |member, client| member.handle_item(client.now(), subscription, item));
    }

    fn history(&mut self, client: &mut Session, query: QueryId, item: Option<&Item>) {
        self.drive(client, |member, client| member.handle_history(client.now(), query, item));
    }

    fn notification(&mut self, client: &mut Session, notification: &Notification) {
        self.drive(client, |member, client| member.handle_notification(client.now(), notification));
    }

    fn wake(&mut self, client: &mut Session) {
        self.drive(client, |_, _| ());
    }
}

/// Adds a client for each spec, to a world that has none. They have not joined yet.
pub(crate) fn add_participants(
    mut world: World,
    specs: impl IntoIterator<Item = ClientSpec>,
) -> (World, Vec<Participant>) {
    let mut participants = Vec::new();
    for (number, spec) in specs.into_iter().enumerate() {
        let participant = Participant { client: ClientId(number), state: Rc::default() };
        world = world.with_client(spec.application(participant.clone()));
        participants.push(participant);
    }
    (world, participants)
}
