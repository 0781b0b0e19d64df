//! One room: its channel, the user's messages in it, and the lines that it shows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use futures::future::select_all;
use smol::future::FutureExt;
use waku_adapter_smol::channel::{
    Channel, Config, Delivery, Item, LogEntry, MessageId, Outcome, ParticipantId, Progress,
};
use waku_adapter_smol::encryption::{ClientRng, SymmetricKey};
use waku_adapter_smol::{ClientOn, StreamExt};

use super::Result;
use super::content::Content;
use super::membership::{Membership, Memberships};
use super::photos::{self, Photos};
use super::screen::{escape, name};

pub(super) struct Room {
    membership: Membership,
    channel: Channel,
    rng: ClientRng,
    photos: Photos,
    /// The number under which each of the user's messages has been shown.
    numbers: HashMap<MessageId, usize>,
    /// The sends that have no outcome yet, by their numbers.
    deliveries: BTreeMap<usize, Delivery>,
    /// The messages that were shown from the log. The last few of them may come as items too, if
    /// the previous run ended before it had read them.
    shown_from_log: HashSet<MessageId>,
}

/// Something that has happened in a room.
pub(super) enum Event {
    Item(Item),
    Step { number: usize, step: Progress },
}

impl Room {
    pub(super) fn join<R>(
        client: &ClientOn<R>,
        membership: Membership,
        photos: &Path,
    ) -> Result<Self> {
        let room = membership.room.to_string();
        // A client with storage needs a content topic for each channel.
        let config = Config::new(format!("/messenger/1/{room}/proto").parse()?, room.parse()?)
            .participant(membership.participant.clone())
            .report_acknowledgements(true)
            .report_arriving(true);
        Ok(Self {
            channel: client.join(config, membership.keyring(&client.rng()))?,
            rng: client.rng(),
            membership,
            photos: Photos(photos.join(room)),
            numbers: HashMap::new(),
            deliveries: BTreeMap::new(),
            shown_from_log: HashSet::new(),
        })
    }

    /// Gives the lines of the earlier conversation, and follows the sends that it left unfinished.
    pub(super) fn restore(&mut self) -> Vec<String> {
        let lines =
            self.channel.log_entries().into_iter().map(|it| self.restore_entry(it)).collect();
        for delivery in self.channel.sender().resumed() {
            let number = self.number(delivery.id());
            self.deliveries.insert(number, delivery);
        }
        lines
    }

    fn restore_entry(&mut self, entry: LogEntry) -> String {
        if entry.sender != self.membership.participant {
            let Some(bytes) = entry.content else {
                return format!("{} (no longer kept)", name(&entry.sender));
            };
            self.shown_from_log.insert(entry.id);
            return self.receive(&entry.sender, &bytes);
        }
        let content = entry.content.as_deref().and_then(Content::decode);
        let mut line = format!("#{} {}", self.number(&entry.id), describe_own(content));
        for participant in &entry.acknowledged_by {
            line += &format!(" ✓✓ {}", name(participant));
        }
        line
    }

    /// Queues a message, and gives the line that shows it.
    pub(super) fn send(&mut self, content: Content) -> Result<String> {
        let delivery = self.channel.sender().send(content.encode())?;
        let number = self.number(delivery.id());
        self.deliveries.insert(number, delivery);
        Ok(format!("#{number} {}", describe_own(Some(content))))
    }

    pub(super) fn send_photo(&mut self, path: &Path) -> Result<String> {
        let bytes = photos::read(path, self.channel.max_content_len() - Content::OVERHEAD)?;
        self.send(Content::Photo(&bytes))
    }

    pub(super) fn send_typing(&self) -> Result<()> {
        Ok(self.channel.sender().send_ephemeral(Content::Typing.encode())?)
    }

    /// The outcome follows as an event, and tells whether this came in time.
    pub(super) fn cancel(&self, number: usize) -> Result<()> {
        let delivery = self.deliveries.get(&number);
        delivery
            .ok_or_else(|| format!("no message #{number} is on its way in this room"))?
            .cancel();
        Ok(())
    }

    pub(super) fn change_key(&mut self, key: SymmetricKey, saved: &mut Memberships) -> Result<()> {
        // The key is saved first, so that no crash leaves a message under a key that is gone.
        let membership = self.membership.with_key(key);
        saved.save(&membership)?;
        self.channel.sender().change_cipher(membership.cipher(&self.rng))?;
        self.membership = membership;
        Ok(())
    }

    /// Deletes the keys last. If anything fails before that, the room is back at the next start,
    /// and can be forgotten again.
    pub(super) async fn forget(self, saved: &mut Memberships) -> Result<()> {
        self.channel.forget().await?;
        self.photos.delete_all()?;
        saved.erase(&self.membership.room)
    }

    /// Marks the last item as handled, so that the next start does not bring it again.
    pub(super) fn acknowledge(&mut self) {
        self.channel.acknowledge();
    }

    /// Waits for the next event. Nothing is lost if the wait is dropped.
    pub(super) async fn next_event(&mut self) -> Event {
        let steps = self.deliveries.iter_mut().map(|(&number, delivery)| {
            let step = async move {
                let step = delivery.progress().await.expect("a send is removed at its outcome");
                Event::Step { number, step }
            };
            step.boxed_local()
        });
        let item = async {
            match self.channel.next().await {
                Some(item) => Event::Item(item),
                // The client has ended, and the application hears of that from the client.
                None => std::future::pending().await,
            }
        };
        select_all(steps.chain([item.boxed_local()])).await.0
    }

    /// Gives the line to show for `event`, if there is one.
    pub(super) fn handle(&mut self, event: Event) -> Option<String> {
        match event {
            Event::Item(item) => self.handle_item(item),
            Event::Step { number, step } => {
                if let Progress::Done(_) = step {
                    self.deliveries.remove(&number);
                }
                Some(format!("#{number} {}", describe_step(step)?))
            }
        }
    }

    fn handle_item(&mut self, item: Item) -> Option<String> {
        Some(match item {
            Item::Message(message) if self.shown_from_log.contains(message.id()) => return None,
            Item::Message(message) => self.receive(message.sender(), message.content()),
            Item::Acknowledged(it) => format!("#{} ✓✓ {}", self.numbers.get(&it.id)?, name(&it.by)),
            Item::Arriving(it) => {
                format!("{} is sending: {} of {} parts", name(&it.sender), it.received, it.total)
            }
            Item::Lost(_) => "a message is lost".into(),
            Item::Gap(gap) => format!("earlier messages are not shown: {}", gap.cause),
            _ => return None,
        })
    }

    /// Gives the line for another member's message, and saves it if it is a photo.
    fn receive(&self, sender: &ParticipantId, bytes: &[u8]) -> String {
        let sender = name(sender);
        match Content::decode(bytes) {
            // The colon tells a member's words from what the messenger says about that member.
            Some(Content::Text(text)) => format!("{sender}: {}", escape(text)),
            Some(Content::Photo(bytes)) => match self.photos.save(bytes) {
                Ok(path) => format!("{sender} sent a photo: {}", path.display()),
                Err(error) => format!("{sender} sent a photo that cannot be saved: {error}"),
            },
            Some(Content::Typing) => format!("{sender} is typing"),
            None => format!("{sender} sent something that this version cannot show"),
        }
    }

    /// The number of one of the user's messages. A new message gets the next one.
    fn number(&mut self, id: &MessageId) -> usize {
        let next = self.numbers.len() + 1;
        *self.numbers.entry(id.clone()).or_insert(next)
    }
}

fn describe_own(content: Option<Content>) -> String {
    match content {
        Some(Content::Text(text)) => format!("you: {}", escape(text)),
        Some(Content::Photo(bytes)) => format!("you sent a photo of {} bytes", bytes.len()),
        Some(Content::Typing) | None => "(no longer kept)".into(),
    }
}

/// The second tick is not among these. It comes from [`Item::Acknowledged`], which names every
/// member and still comes when the send has long ended.
fn describe_step(step: Progress) -> Option<String> {
    Some(match step {
        Progress::Parts { sent, total, .. } => format!("{sent} of {total} parts sent"),
        Progress::Sent { .. } => "✓".into(),
        Progress::Done(Outcome::Failed(failure)) if failure.may_have_gone_out() => {
            format!("may or may not arrive: {}", escape(&failure.to_string()))
        }
        Progress::Done(Outcome::Failed(failure)) => {
            format!("was not sent: {}", escape(&failure.to_string()))
        }
        Progress::Done(Outcome::Accepted { .. }) => "has gone out, and awaits a reader".into(),
        _ => return None,
    })
}
