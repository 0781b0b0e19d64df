//! The bodies of the fuzz targets. Each takes any bytes, and panics only if it has found a bug.
//!
//! Under `cargo fuzz` a target is a fuzzer. Otherwise it runs the files named on its command line.

mod channel;
mod client;
mod network;
mod payloads;
mod peers;
mod records;
mod service;
mod stored;
mod values;
mod wire;

pub use channel::channel;
pub use client::client;
pub use payloads::payloads;
pub use records::records;
pub use service::service;
pub use stored::stored;
pub use wire::wire;

/// Defines the entry point of the program for one fuzz target.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|data: &[u8]| $crate::$name(data));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let run = |path| std::fs::read(path).map(|data| $crate::$name(&data));
            std::env::args_os().skip(1).try_for_each(run)
        }
    };
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Target = fn(&[u8]);

    #[test]
    fn seeds_run_clean() {
        let targets: [(_, Target); _] = [
            ("wire", wire),
            ("records", records),
            ("stored", stored),
            ("client", client),
            ("service", service),
            ("payloads", payloads),
            ("channel", channel),
        ];
        for (name, target) in targets {
            let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            let paths: Vec<_> = directory.read_dir().unwrap().map(|e| e.unwrap().path()).collect();
            assert!(!paths.is_empty(), "{name} has no seeds");
            for path in paths {
                println!("{}", path.display());
                target(&std::fs::read(path).unwrap());
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn client_survives_any_order_of_calls(script in vec(any::<u8>(), 0..1500)) {
            client(&script);
        }

        #[test]
        fn channel_survives_any_order_of_calls(script in vec(any::<u8>(), 0..1500)) {
            channel(&script);
        }

        #[test]
        fn node_survives_any_order_of_calls(script in vec(any::<u8>(), 0..3000)) {
            service(&script);
        }
    }
}
