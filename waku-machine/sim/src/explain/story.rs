//! Puts a message's facts and waits at all clients into one explanation, and finds its main cause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::channel::StepKind;
use waku_machine::proto::PeerId;
use waku_machine::{Outcome, Progress};

use super::conditions::State;
use super::facts::Fact;
use super::index::{Key, Message};
use super::life::{Life, Lives};
use super::reason::{self, Kind, Wait};
use super::waits::{Receiving, Sending};
use super::wording::{self, Draft};
use super::{Ending, Explanation, Step};

/// A message's life at one client, with its waits there.
struct Part<'a> {
    life: Life<'a>,
    role: Role,
    from: Duration,
    to: Duration,
    waits: Vec<Wait>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Sender,
    Receiver {
        is_delivered: bool,
    },
    /// The client only saw the message go by.
    Bystander,
}

/// The main cause of a delay or a failure.
struct Cause {
    text: String,
    peers: BTreeSet<PeerId>,
}

pub(super) fn tell(lives: &Lives, message: &Message) -> Explanation {
    let parts = parts(lives, message);
    let names: Vec<_> = lives.recordings.names().collect();
    let mut drafts = Vec::new();
    for part in &parts {
        let mut own = wording::facts(part.life, part.role == Role::Sender);
        own.extend(wording::changes(part.life, part.from, part.to));
        own.extend(part.waits.iter().filter_map(wording::wait));
        own.extend(steps_of_blocker(lives, part));
        drafts.extend(own.into_iter().map(|draft| (part, draft)));
    }
    drafts.sort_by_key(|(part, draft)| {
        (draft.at, part.role != Role::Sender, part.life.client, draft.place)
    });
    let to_step = |(part, draft): (&Part, Draft)| Step {
        at: draft.at,
        client: printable(names[part.life.client.0]),
        kind: draft.kind,
        what: printable(&draft.what),
        peer: draft.peer,
    };

    let cause = cause(lives, message, &parts, true);
    Explanation {
        hash: message.hash,
        id: message.id().cloned(),
        began: message.began,
        took: message.took(),
        ending: message.ending,
        cause: printable(&cause.text),
        peers: cause.peers.into_iter().collect(),
        steps: drafts.into_iter().map(to_step).collect(),
    }
}

fn parts<'a>(lives: &'a Lives, message: &'a Message) -> Vec<Part<'a>> {
    let at_clients = lives.of(message);
    let sender = at_clients.iter().find_map(|life| Some((life.client, Sending::of(*life)?)));
    let to_part = |life: Life<'a>| {
        let (role, (from, to), waits) = match &sender {
            Some((client, sending)) if *client == life.client => {
                (Role::Sender, sending.times(), sending.waits())
            }
            _ => match Receiving::of(life, sender.as_ref().map(|(_, sending)| sending)) {
                Some(it) => {
                    (Role::Receiver { is_delivered: it.is_delivered() }, it.times(), it.waits())
                }
                None => (Role::Bystander, (life.facts[0].at, life.facts[0].at), Vec::new()),
            },
        };
        Part { life, role, from, to, waits }
    };
    at_clients.into_iter().map(to_part).collect()
}

/// What happened to the earlier message for which a channel held this one back, while it did.
fn steps_of_blocker(lives: &Lives, part: &Part) -> Vec<Draft> {
    let client = part.life.client;
    let Some((_, id)) = part.life.message.blockers.iter().find(|(it, _)| *it == client) else {
        return Vec::new();
    };
    let Some(blocker) = lives.index.find(&Key::Id(id.clone())) else { return Vec::new() };
    let Some(life) = lives.of(blocker).into_iter().find(|life| life.client == client) else {
        return Vec::new();
    };
    let mut drafts = wording::facts(life, false);
    drafts.retain(|it| {
        (part.from..=part.to).contains(&it.at) && !matches!(it.kind, "ready" | "delivered")
    });
    for draft in &mut drafts {
        draft.kind = "earlier_message";
        draft.what = format!("earlier message {}: {}", reason::short_id(id), draft.what);
    }
    drafts
}

/// With `follows_blocker`, a wait for an earlier message is explained by the cause of that one.
fn cause(lives: &Lives, message: &Message, parts: &[Part], follows_blocker: bool) -> Cause {
    let path = critical_path(message, parts);
    let waits: Vec<_> = path.iter().map(|(_, wait)| wait.clone()).collect();
    let failure = parts
        .iter()
        .find_map(|part| failure(part.life))
        .filter(|_| message.ending == Ending::Failed);
    let mut clauses = Vec::new();
    let mut peers = BTreeSet::new();
    for reason in reason::main_reasons(&waits, failure.is_some()) {
        let mut clause = reason.to_string();
        if let Kind::Earlier(Some(id)) = &reason.kind
            && follows_blocker
            && let Some(blocker) = lives.index.find(&Key::Id(id.clone()))
        {
            let inner = cause(lives, blocker, &self::parts(lives, blocker), false);
            let fate =
                if blocker.ending == Ending::Delivered { "was late" } else { "did not come" };
            clause = format!("{clause}, which {fate}: {}", inner.text);
            peers.extend(inner.peers);
        } else if let Some((part, _)) = path.iter().find(|(_, it)| it.reason.kind == reason.kind) {
            clause += &losses(part, &reason.peers - &peers);
        }
        peers.extend(reason.peers);
        clauses.push(clause);
    }
    let text = match (failure, clauses.join("; also, ")) {
        (Some(failure), reasons) if reasons.is_empty() => failure,
        (Some(failure), reasons) => format!("{failure}: {reasons}"),
        (None, reasons) if reasons.is_empty() => "the recording shows no wait".into(),
        (None, reasons) => reasons,
    };
    Cause { text, peers }
}

/// The waits that add up to the message's whole time. Once a copy is on its way to the last receiver,
/// the sender's wait for a confirmation no longer counts.
fn critical_path<'a>(message: &Message, parts: &'a [Part<'a>]) -> Vec<(&'a Part<'a>, Wait)> {
    let sender = parts.iter().find(|part| part.role == Role::Sender);
    let wanted_role = match message.ending {
        Ending::Delivered => Role::Receiver { is_delivered: true },
        Ending::Lost => Role::Receiver { is_delivered: false },
        _ if sender.is_none() => Role::Receiver { is_delivered: false },
        _ => Role::Sender,
    };
    let Some(last) = parts.iter().filter(|it| it.role == wanted_role).max_by_key(|it| it.to) else {
        return Vec::new();
    };
    let mut path = Vec::new();
    if let Some(sender) = sender {
        for wait in sender.waits.iter().filter(|wait| wait.from < last.from) {
            // What kept an answer from the sender did not keep the message from the receiver.
            let reason = match wait.reason.kind {
                Kind::Confirming
                | Kind::Acknowledging
                | Kind::FilterSilent
                | Kind::NoFilterPeer => Kind::SentAgain.into(),
                _ => wait.reason.clone(),
            };
            path.push((sender, Wait { from: wait.from, to: wait.to.min(last.from), reason }));
        }
    }
    path.extend(last.waits.iter().map(|wait| (last, wait.clone())));
    path
}

/// Why the message's send failed at this client, if it did.
fn failure(life: Life) -> Option<String> {
    life.facts.iter().rev().find_map(|dated| match &dated.fact {
        Fact::Channel(step) => match step.kind() {
            StepKind::Failed(reason) => Some(reason.clone()),
            _ => None,
        },
        Fact::Progress(_, Progress::Done(Outcome::Failed(it))) => Some(it.cause().to_string()),
        _ => None,
    })
}

/// A clause for each way in which the client lost any of these peers.
fn losses(part: &Part, mut untold: BTreeSet<PeerId>) -> String {
    let mut by_failure: BTreeMap<String, BTreeSet<PeerId>> = BTreeMap::new();
    for span in part.life.conditions.between(part.from, part.to) {
        if let State::Lost(peer, failure) = &span.state
            && untold.remove(peer)
        {
            by_failure.entry(failure.to_string()).or_default().insert(*peer);
        }
    }
    let clause =
        |(failure, peers)| format!("; the client lost {} ({failure})", reason::names(&peers));
    by_failure.into_iter().map(clause).collect()
}

/// Escapes whatever could steer a terminal, since a recording holds the text of peers.
fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    printable
}
