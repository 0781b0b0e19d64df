//! Reads the crate's sources, and fails if a module imports one that is above it.
//!
//! ```text
//! record, endpoint
//! client, channel, service
//! engine
//! sending, receiving, history, clock_check
//! survey
//! peers
//! every other module: the vocabulary and the small machines that are shared
//! ```
//!
//! Any path in the code counts as an import, with or without `use`. Comments do not count, and
//! neither does test code, which may drive its module from above.

extern crate std;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use std::fs;
use std::path::Path;

/// The parts that the engine drives, apart from `peers`. None of them may import another.
const PARTS: [&str; 4] = ["sending", "receiving", "history", "clock_check"];

/// Whether the top-level module `importer` may import the top-level module `imported`.
fn may_import(importer: &str, imported: &str) -> bool {
    let drives_parts = matches!(importer, "engine" | "client");
    let is_part = PARTS.contains(&importer);
    let is_above_client = matches!(importer, "record" | "endpoint");
    match imported {
        _ if imported == importer => true,
        "endpoint" => false,
        // The client's import is the one exception to the layers. `record` replays calls on a
        // client, but it also holds the recorder that the client writes those calls to.
        "record" => matches!(importer, "endpoint" | "client"),
        "channel" | "service" => is_above_client,
        "client" => is_above_client || matches!(importer, "channel" | "service"),
        "engine" => importer == "client",
        _ if PARTS.contains(&imported) => drives_parts,
        "survey" => drives_parts || is_part,
        "peers" => drives_parts || is_part || importer == "survey",
        _ => true,
    }
}

#[test]
fn modules_import_only_downwards() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib_source = fs::read_to_string(root.join("lib.rs")).unwrap();
    let reexports = reexports(&lib_source);

    let mut violations = Vec::new();
    let mut imports_checked = 0;
    // Each module is named by the path of its file without the extension, such as `history/range`.
    let mut unread_modules = declared_modules(&lib_source);
    while let Some(module) = unread_modules.pop() {
        let source = fs::read_to_string(root.join(format!("{module}.rs"))).unwrap();
        for child in declared_modules(&source) {
            unread_modules.push(format!("{module}/{child}"));
        }
        let segments: Vec<&str> = module.split('/').collect();
        let importer = segments[0];
        for name in names_taken_from_the_root(&source, segments.len()) {
            let imported = reexports.get(&name).unwrap_or(&name);
            imports_checked += 1;
            if !may_import(importer, imported) {
                violations.push(format!("{module}.rs imports `{imported}`"));
            }
        }
    }

    assert!(imports_checked > 0, "no import was found under {}", root.display());
    assert!(violations.is_empty(), "modules must import only downwards: {violations:#?}");
}

#[test]
fn every_way_to_write_a_path_counts_but_comments_and_tests_do_not() {
    let source = "
        //! See [`crate::in_a_comment`].
        #[cfg(test)]
        mod tests;
        use crate::plain::Item;
        use crate::{First, second::{Inner, Other}, Third as Alias};
        use super::sibling::Item;
        use super::super::by_super::Item;
        #[cfg(doc)]
        use crate::OnlyForDocs;
        fn f() { crate::inline::call() }
        #[cfg(test)]
        mod tests { use crate::in_a_test::{Item}; }
        use crate::after_the_tests;
    ";

    let names = names_taken_from_the_root(source, 2);

    let expected = ["First", "Third", "after_the_tests", "by_super", "inline", "plain", "second"];
    assert_eq!(Vec::from_iter(names), expected);
}

#[test]
fn reexported_name_is_traced_to_its_module() {
    let reexports = reexports("mod client; pub use client::Client; pub use time::{Instant, Now};");

    assert_eq!(reexports["Client"], "client");
    assert_eq!(reexports["Now"], "time");
}

#[test]
fn every_declared_module_is_read_but_those_for_tests() {
    let source = "mod private; #[cfg(test)] mod testing; pub(crate) mod shared;";

    assert_eq!(declared_modules(source), ["private", "shared"]);
}

/// The modules that `source` declares, and that have files of their own.
fn declared_modules(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    for window in tokens_without_tests(source).windows(3) {
        if let ["mod", name, ";"] = window {
            names.push(String::from(*name));
        }
    }
    names
}

/// For each name that `lib.rs` re-exports, the module that it comes from.
fn reexports(lib_source: &str) -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    for statement in tokens(lib_source).split(|token| *token == ";") {
        if let ["pub", "use", module, "::", rest @ ..] = statement {
            for name in first_segments(rest) {
                modules.insert(name.into(), String::from(*module));
            }
        }
    }
    modules
}

/// The modules and re-exported names that `source` takes from the root of the crate. `depth` is how
/// many times `super::` leads from its file to the root.
fn names_taken_from_the_root(source: &str, depth: usize) -> BTreeSet<String> {
    let tokens = tokens_without_tests(source);
    let supers_to_root = ["super", "::"].repeat(depth);
    let mut names = BTreeSet::new();
    for start in 0..tokens.len() {
        let rest = &tokens[start..];
        let from_root = rest.strip_prefix(&["crate", "::"]).or(rest.strip_prefix(&*supers_to_root));
        if let Some(path) = from_root {
            names.extend(first_segments(path).into_iter().map(String::from));
        }
    }
    names
}

/// The first segment of the path at the start of `tokens`. If a group in braces is there instead,
/// this is the first segment of each path in the group.
fn first_segments<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    if tokens[0] != "{" {
        return vec![tokens[0]];
    }
    let mut segments = Vec::new();
    let mut open_braces = 0;
    for (index, &token) in tokens.iter().enumerate() {
        match token {
            "{" => open_braces += 1,
            "}" if open_braces == 1 => break,
            "}" => open_braces -= 1,
            _ if open_braces == 1 && matches!(tokens[index - 1], "{" | ",") => segments.push(token),
            _ => {}
        }
    }
    segments
}

/// The tokens of `source`, without the items that are compiled only for tests or for documentation.
fn tokens_without_tests(source: &str) -> Vec<&str> {
    let all = tokens(source);
    let mut kept = Vec::new();
    let mut rest = &all[..];
    while let Some((&token, after_token)) = rest.split_first() {
        if let ["#", "[", "cfg", "(", "test" | "doc", ")", "]", item @ ..] = rest {
            rest = &item[item_len(item)..];
        } else {
            kept.push(token);
            rest = after_token;
        }
    }
    kept
}

/// How many tokens the item at the start of `tokens` has. An item ends at a semicolon outside
/// braces, or at the brace that closes its body.
fn item_len(tokens: &[&str]) -> usize {
    let mut open_braces = 0;
    for (index, &token) in tokens.iter().enumerate() {
        match token {
            "{" => open_braces += 1,
            "}" => open_braces -= 1,
            _ => {}
        }
        if open_braces <= 0 && matches!(token, ";" | "}") {
            return index + 1;
        }
    }
    tokens.len()
}

/// Splits source code into words, `::`, and single other characters. Line comments are left out.
/// Strings get no special treatment, which is good enough to find paths.
fn tokens(source: &str) -> Vec<&str> {
    let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
    let mut tokens = Vec::new();
    for line in source.lines() {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next()
            && !rest.starts_with("//")
        {
            let len = if is_word_character(first) {
                rest.find(|character| !is_word_character(character)).unwrap_or(rest.len())
            } else if rest.starts_with("::") {
                "::".len()
            } else {
                first.len_utf8()
            };
            tokens.push(&rest[..len]);
            rest = rest[len..].trim_start();
        }
    }
    tokens
}
