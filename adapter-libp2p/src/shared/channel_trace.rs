//! The `tracing` events that follow a channel's message, by its id and by the hash of the Waku
//! message that carries it. None of them holds any content.

use waku_machine::channel::Step;

use super::trace::TARGET;

/// Logs a step of a message. Its id can be any text of another participant, so it is escaped.
pub(super) fn log(step: &Step) {
    let kind = step.kind();
    tracing::debug!(
        target: TARGET,
        id = ?step.id().as_str(),
        hash = kind.hash().map(tracing::field::display),
        send = kind.send().map(tracing::field::debug),
        step = kind.name(),
        "{kind}"
    );
}
