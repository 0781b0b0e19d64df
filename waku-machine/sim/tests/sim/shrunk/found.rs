//! Runs in which a later version broke a promise, or in which the oracle was wrong.

mod clocks;
mod history;
mod oracle;
mod pacing;
mod peers;
mod recovery;
mod sending;
mod wake_ups;

use super::*;

fn audited() -> ClientSpec {
    ClientSpec::new().audited(true)
}
