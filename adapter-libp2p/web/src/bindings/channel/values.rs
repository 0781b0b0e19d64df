//! What a channel tells the application, as the objects that `js/channel.ts` describes.

use js_sys::Uint8Array;
use waku_adapter_libp2p::channel::{Gap, GapCause, Item, LogEntry, Outcome, Progress, Received};

use crate::bindings::object::{Object, date, texts};

pub(super) fn item(item: &Item) -> Option<Object> {
    Some(match item {
        Item::Message(message) => received(message),
        Item::Gap(missed) => gap(missed),
        Item::Lost(lost) => Object::of_type("lost")
            .text("id", &lost.id)
            .optional_text("sender", lost.sender.as_ref()),
        Item::Acknowledged(notice) => {
            Object::of_type("acknowledged").text("id", &notice.id).text("by", &notice.by)
        }
        Item::Arriving(notice) => Object::of_type("arriving")
            .text("id", &notice.id)
            .text("sender", &notice.sender)
            .with("received", notice.received)
            .with("total", notice.total),
        _ => return None,
    })
}

fn received(message: &Received) -> Object {
    Object::of_type("message")
        .text("id", message.id())
        .text("sender", message.sender())
        .with("clock", message.clock().map(|clock| clock as f64))
        .bytes("content", message.content())
        .with("signer", message.signer().map(|signer| Uint8Array::from(signer.as_bytes())))
        .with("recovered", message.is_recovered())
}

fn gap(gap: &Gap) -> Object {
    let cause = match gap.cause {
        GapCause::BeforeStart => "before-start",
        GapCause::OtherKey => "other-key",
        GapCause::Unavailable => "unavailable",
        GapCause::TooOld => "too-old",
        _ => "other",
    };
    Object::of_type("gap")
        .with("start", date(gap.start))
        .with("end", date(gap.end))
        .with("cause", cause)
        .text("reason", &gap.cause)
}

pub(super) fn log_entry(entry: &LogEntry) -> Object {
    Object::default()
        .text("id", &entry.id)
        .text("sender", &entry.sender)
        .with("clock", entry.clock as f64)
        .with("content", entry.content.as_deref().map(Uint8Array::from))
        .with("acknowledgedBy", texts(&entry.acknowledged_by))
}

pub(super) fn progress(progress: &Progress) -> Option<Object> {
    Some(match progress {
        Progress::Durable => Object::of_type("durable"),
        Progress::Sent { hash, .. } => Object::of_type("sent").text("hash", hash),
        Progress::Parts { sent, total, .. } => {
            Object::of_type("parts").with("sent", *sent).with("total", *total)
        }
        Progress::Stored => Object::of_type("stored"),
        Progress::Kept => Object::of_type("kept"),
        Progress::Done(Outcome::Confirmed { by, .. }) => {
            Object::of_type("confirmed").text("by", by)
        }
        Progress::Done(Outcome::Accepted { hash, .. }) => {
            Object::of_type("accepted").text("hash", hash)
        }
        Progress::Done(Outcome::Failed(failure)) => Object::of_type("failed")
            .text("reason", failure)
            .with("mayHaveGoneOut", failure.may_have_gone_out()),
        _ => return None,
    })
}
