//! Warns of a name that looks like another one.

/// A topic from a file with CRLF, or one that was pasted, often has a character at its edge that
/// cannot be seen. That is a legal name, but of a topic that nobody else uses.
pub(crate) fn warn_of_invisible_edge(flag: &str, name: &str) {
    let edge = if name.ends_with(is_invisible) {
        "ends"
    } else if name.starts_with(is_invisible) {
        "starts"
    } else {
        return;
    };
    let likely = name.trim_matches(is_invisible);
    tracing::warn!(
        "{flag} {name:?} {edge} with a character that cannot be seen, and so is not {likely:?}"
    );
}

fn is_invisible(character: char) -> bool {
    character.is_whitespace()
        || character.is_control()
        || matches!(character, '\u{feff}' | '\u{200b}'..='\u{200f}')
}
