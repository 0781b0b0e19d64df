//! An application on a simulated client that takes part in a channel.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use waku_machine::channel::{self, Channel, Config, Keyring, MessageId, Outcome, Progress};
use waku_machine::endpoint::ChannelKey;
use waku_machine::proto::Bytes;
use waku_sim::{Application, CHAT, ClientId, ClientSpec, Session, World, topic};

pub(crate) fn lobby() -> Config {
    Config::new(topic(CHAT), "lobby".parse().unwrap())
}

/// The channel that a participant has joined, and all that it has been told there.
#[derive(Default)]
pub(crate) struct State {
    key: Option<ChannelKey>,
    pub(crate) items: Vec<channel::Item>,
    pub(crate) outcomes: Vec<Outcome>,
    /// The steps of its sends, apart from the outcomes.
    pub(crate) steps: Vec<Progress>,
}

/// A handle that the test and the simulator share.
#[derive(Clone)]
pub(crate) struct Participant {
    client: ClientId,
    state: Rc<RefCell<State>>,
}

impl Participant {
    pub(crate) fn join(&self, world: &mut World, config: Config, cipher: impl Into<Keyring>) {
        let key = world.client(self.client).join(config, cipher).unwrap();
        self.state.borrow_mut().key = Some(key);
    }

    pub(crate) fn send(&self, world: &mut World, content: impl Into<Bytes>) -> MessageId {
        world.client(self.client).send_in_channel(self.key(), content).unwrap()
    }

    pub(crate) fn leave(&self, world: &mut World) {
        world.client(self.client).leave(self.key());
    }

    pub(crate) fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub(crate) fn stats(&self, world: &World) -> channel::Stats {
        self.channel(world).stats()
    }

    /// Each content that it has read, `lost` for each loss, and the cause of each gap.
    pub(crate) fn read(&self) -> Vec<String> {
        let show = |item: &channel::Item| match item {
            channel::Item::Message(it) => Some(String::from_utf8(it.content().to_vec()).unwrap()),
            channel::Item::Lost(_) => Some("lost".into()),
            channel::Item::Gap(gap) => Some(format!("{:?}", gap.cause)),
            _ => None,
        };
        self.state().items.iter().filter_map(show).collect()
    }

    pub(crate) fn confirmed(&self) -> usize {
        self.state().outcomes.iter().filter(|it| matches!(it, Outcome::Confirmed { .. })).count()
    }

    pub(crate) fn key(&self) -> ChannelKey {
        self.state().key.expect("it has joined")
    }

    pub(crate) fn channel<'a>(&self, world: &'a World) -> &'a Channel {
        world.channel(self.client, self.key()).expect("it has not left")
    }
}

impl Application for Participant {
    fn channel_item(&mut self, _: &mut Session, _: ChannelKey, item: &channel::Item) {
        self.state.borrow_mut().items.push(item.clone());
    }

    fn channel_progress(&mut self, _: &mut Session, _: ChannelKey, _: &MessageId, step: &Progress) {
        match step {
            Progress::Done(outcome) => self.state.borrow_mut().outcomes.push(outcome.clone()),
            step => self.state.borrow_mut().steps.push(step.clone()),
        }
    }
}

/// Adds a client for each spec to a world that has no clients yet. They have not joined a channel.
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
