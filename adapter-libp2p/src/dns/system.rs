//! Asks the operating system's own resolver for TXT records.
//!
//! A list of the system's name servers would not do. Android gives one only through Java, and a
//! list says nothing of a VPN's split DNS or of Android's Private DNS.

use std::{io, thread};

use futures::channel::oneshot;
use system_resolver::{Error, Record};

/// The number of the record type TXT.
const TXT: u16 = 16;

/// The system's call blocks and cannot be cancelled, so it gets a thread. If the machine abandons
/// the lookup, that thread ends at the system's own time limit.
pub(super) async fn resolve_txt(name: String) -> io::Result<Vec<String>> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name("waku-dns".into()).spawn(move || {
        // The final dot keeps the system from trying its search domains.
        let _nobody_waits = sender.send(texts(system_resolver::lookup(&(name + "."), TXT)));
    })?;
    receiver.await.map_err(|_| io::Error::other("the system's resolver panicked"))?
}

fn texts(answer: Result<Vec<Record>, Error>) -> io::Result<Vec<String>> {
    let records = match answer {
        Ok(records) => records,
        Err(Error::NameDoesNotExist) => Vec::new(),
        Err(error) => {
            return Err(io::Error::other(format!("the system's resolver failed: {error}")));
        }
    };
    let txt_records = records.iter().filter(|record| record.rtype == TXT);
    Ok(txt_records.filter_map(|record| join_strings(&record.rdata)).collect())
}

/// A TXT record is a series of strings, each after one byte with its length. Returns `None` if the
/// last is cut short, or if the whole is not UTF-8.
fn join_strings(mut data: &[u8]) -> Option<String> {
    let mut text = Vec::new();
    while let Some((&len, rest)) = data.split_first() {
        let (string, rest) = rest.split_at_checked(len.into())?;
        text.extend_from_slice(string);
        data = rest;
    }
    String::from_utf8(text).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn strings_are_joined_and_records_that_are_no_text_are_left_out() {
        const CNAME: u16 = 5;
        let records = [
            (CNAME, &b"\x04tree\x04test\x00"[..]),
            (TXT, b"\x03enr\x00\x02:x"),
            (TXT, b"\x05enr"),
            (TXT, b"\x01\xff"),
        ];
        let records = records
            .map(|(kind, data)| Record::new("nodes.test", kind, 1, Duration::ZERO, data.into()));

        assert_eq!(texts(Ok(records.into())).unwrap(), ["enr:x"]);
    }

    #[test]
    fn missing_name_has_no_records_and_any_other_failure_names_its_cause() {
        assert_eq!(texts(Err(Error::NameDoesNotExist)).unwrap(), [""; 0]);
        assert_eq!(
            texts(Err(Error::NoResponse)).unwrap_err().to_string(),
            "the system's resolver failed: no configured resolver answered"
        );
    }
}
