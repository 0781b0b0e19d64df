//! Makes what others have written safe to show.

use waku_adapter_smol::channel::ParticipantId;

/// Escapes line breaks, terminal codes and marks of direction, with which a member could forge
/// other lines or control the terminal. Quotes are harmless, and are left as they were.
pub(super) fn escape(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

/// A participant's id without its random ending. It is the other side's text too.
pub(super) fn name(participant: &ParticipantId) -> String {
    let id = participant.as_str();
    let name = id.rsplit_once('#').map_or(id, |(name, _ending)| name);
    format!("<{}>", escape(name))
}
