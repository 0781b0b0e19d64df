//! Async applications in the simulator.

mod bot;
mod lifecycle;
mod messenger;
mod on_tokio;
mod randomness;
mod seeds;
mod short_sync;

use std::process::Command;
use std::sync::{Arc, Mutex};

/// What an application has noted for its test, through all its restarts.
#[derive(Debug)]
struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Runs one of the ignored tests of this binary in another process, and returns all that it printed.
fn run_in_another_process(test: &str, variables: &[(&str, &str)]) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact", test])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
