//! What a state directory leaves in its files after a batch that must erase.

use std::fs;

use tempfile::TempDir;
use waku_adapter_smol::{Bytes, StateDirectory, Storage};
use waku_tests::state::{batch, files_contain};

/// A value that fills several pages of the database.
fn large(text: &str) -> String {
    text.repeat(2000)
}

fn records(pairs: &[(&'static str, &'static str)]) -> Vec<(Bytes, Bytes)> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn erasing_batch_leaves_no_deleted_or_overwritten_value_and_keeps_the_rest() {
    let directory = TempDir::new().unwrap();
    let mut state = StateDirectory::open(&directory).unwrap();
    let first = [
        ("a", Some(&*large("deleted earlier"))),
        ("b", Some(&*large("deleted now"))),
        ("c", Some(&*large("overwritten"))),
        ("d", Some("kept")),
    ];
    state.save(&batch(&first)).unwrap();
    state.save(&batch(&[("a", None)])).unwrap();
    assert!(files_contain(&directory, "deleted earlier"), "a plain delete leaves a trace");

    state.save(&batch(&[("b", None), ("c", Some("new")), ("e", Some("added"))]).erasing()).unwrap();

    for gone in ["deleted earlier", "deleted now", "overwritten"] {
        assert!(!files_contain(&directory, gone), "{gone}");
    }
    state.save(&batch(&[("f", Some("later"))])).unwrap();
    drop(state);
    let expected = records(&[("c", "new"), ("d", "kept"), ("e", "added"), ("f", "later")]);
    assert_eq!(StateDirectory::open(&directory).unwrap().load().unwrap(), expected);
}

#[test]
fn copy_that_a_crash_has_left_unfinished_is_ignored_and_removed_at_the_next_save() {
    let directory = TempDir::new().unwrap();
    StateDirectory::open(&directory).unwrap().save(&batch(&[("a", Some("kept"))])).unwrap();

    for next in [batch(&[]), batch(&[]).erasing()] {
        fs::write(directory.path().join("state.redb.new"), "half of a copy").unwrap();
        let mut state = StateDirectory::open(&directory).unwrap();
        assert_eq!(state.load().unwrap(), records(&[("a", "kept")]));

        state.save(&next).unwrap();
        assert!(!files_contain(&directory, "half of a copy"));
    }
}

#[test]
fn erasing_batch_that_cannot_be_written_changes_no_record() {
    let directory = TempDir::new().unwrap();
    let mut state = StateDirectory::open(&directory).unwrap();
    state.save(&batch(&[("a", Some("kept"))])).unwrap();
    fs::create_dir(directory.path().join("state.redb.new")).unwrap();

    state.save(&batch(&[("a", None)]).erasing()).unwrap_err();

    assert_eq!(state.load().unwrap(), records(&[("a", "kept")]));
}

#[cfg(unix)]
#[test]
fn erasing_keeps_the_permissions_of_the_database() {
    use std::os::unix::fs::PermissionsExt;
    let directory = TempDir::new().unwrap();
    let mut state = StateDirectory::open(&directory).unwrap();
    let path = directory.path().join("state.redb");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();

    state.save(&batch(&[]).erasing()).unwrap();

    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
}
