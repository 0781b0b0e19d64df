//! Writes the Kotlin, Swift or Python that calls the library of waku-bindings.
//!
//! UniFFI has such a program behind a feature. Cargo would turn that feature on for the whole
//! workspace, and every `cargo test` would then build the generator.

use anyhow::Context;
use clap::{Parser, ValueEnum};
use uniffi_bindgen::bindings::{GenerateOptions, TargetLanguage, generate};

/// The part of UniFFI's own command line that maturin uses.
#[derive(Parser)]
#[command(name = "uniffi-bindgen", about = "Generates the bindings of waku-bindings")]
enum Command {
    /// Writes the source code for a library that has been built. Run it inside the workspace.
    Generate {
        /// The library, such as target/debug/libwaku_bindings.so.
        #[arg(long)]
        library: String,
        /// The language to write. It can be given several times.
        #[arg(long, required = true)]
        language: Vec<Language>,
        /// The directory to write into.
        #[arg(long)]
        out_dir: String,
        /// The output is never formatted.
        #[arg(long, hide = true)]
        no_format: bool,
        /// The crate's uniffi.toml is found without this.
        #[arg(long, hide = true)]
        config: Option<String>,
    },
}

#[derive(Clone, ValueEnum)]
enum Language {
    Kotlin,
    Python,
    Swift,
}

fn main() -> anyhow::Result<()> {
    let Command::Generate { library, language, out_dir, .. } = Command::parse();
    let languages = language.into_iter().map(|language| match language {
        Language::Kotlin => TargetLanguage::Kotlin,
        Language::Python => TargetLanguage::Python,
        Language::Swift => TargetLanguage::Swift,
    });
    generate(GenerateOptions {
        languages: languages.collect(),
        source: library.as_str().into(),
        out_dir: out_dir.into(),
        metadata_no_deps: true,
        ..GenerateOptions::default()
    })
    .with_context(|| format!("cannot generate bindings from {library}"))
}
