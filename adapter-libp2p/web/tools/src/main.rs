//! The steps of `scripts/build.js` for which no ready program can be installed everywhere.

use std::error::Error;
use std::fs::File;
use std::num::NonZeroU64;

use wasm_bindgen_cli_support::Bindgen;

const USAGE: &str = "usage: waku-web-tools bindgen INPUT.wasm DIRECTORY NAME | gzip INPUT OUTPUT";
/// Further rounds of compression save under 0.1%.
const ITERATIONS: NonZeroU64 = NonZeroU64::new(3).unwrap();

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [verb, input, directory, name] if verb == "bindgen" => Bindgen::new()
            .input_path(input)
            .out_name(name)
            .web(true)?
            .typescript(true)
            .omit_default_module_path(true)
            .remove_producers_section(true)
            .generate(directory)?,
        [verb, input, output] if verb == "gzip" => {
            let options = zopfli::Options { iteration_count: ITERATIONS, ..Default::default() };
            zopfli::compress(
                options,
                zopfli::Format::Gzip,
                File::open(input)?,
                File::create(output)?,
            )?;
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
