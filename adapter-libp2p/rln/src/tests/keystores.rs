//! Keystores as people save them, and files that are none.

use waku_tests::chain::{INDEX, KEYSTORE, PASSWORD};

use super::credential;
use crate::{Credential, Error};

fn read(json: impl AsRef<[u8]>) -> Result<Credential, Error> {
    Credential::from_keystore(json.as_ref(), PASSWORD, None)
}

#[test]
fn byte_order_mark_and_line_ends_make_no_difference() {
    let saved_on_windows = format!("\u{feff}{}\r\n", KEYSTORE.replace('\n', "\r\n"));

    assert_eq!(read(saved_on_windows).unwrap().commitment(), credential().commitment());
}

#[test]
fn wrong_password_and_wrong_index_are_told_apart() {
    let open =
        |password, index| Credential::from_keystore(KEYSTORE.as_bytes(), password, index).err();

    assert_eq!(open(PASSWORD.trim(), None), Some(Error::WrongPassword));
    assert_eq!(open(PASSWORD, Some(INDEX + 1)), Some(Error::WhichMembership(vec![INDEX])));
    assert_eq!(open(PASSWORD, Some(INDEX)), None);
}

#[test]
fn file_that_is_no_keystore_is_refused_with_the_cause_and_is_not_quoted() {
    let utf16: Vec<u8> = KEYSTORE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (json, cause) in [
        (utf16, "UTF-8"),
        (b"\"hush\"".into(), "not a JSON object"),
        (KEYSTORE[..200].into(), "EOF"),
        (KEYSTORE.replace("pbkdf2", "scrypt").into(), "only pbkdf2"),
        (KEYSTORE.replace("\"c\": 10", "\"c\": 4000000000").into(), "rounds"),
        (KEYSTORE.replace("waku-rln-relay", "other").into(), "not for waku-rln-relay"),
        (br#"{"application": "waku-rln-relay", "credentials": {}}"#.into(), "no membership"),
    ] {
        let error = read(json).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hush"), "{cause}: {error}");
    }
}
