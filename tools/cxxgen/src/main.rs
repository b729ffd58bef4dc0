//! Writes the C++ half of a cxx bridge: `cxxgen BRIDGE.rs OUT.h OUT.cc`.

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [bridge, header, implementation] = &arguments[..] else {
        return Err("usage: cxxgen BRIDGE.rs OUT.h OUT.cc".into());
    };
    let generated =
        cxx_gen::generate_header_and_cc(fs::read_to_string(bridge)?.parse()?, &cxx_gen::Opt::default())?;
    fs::write(header, generated.header)?;
    fs::write(implementation, generated.implementation)?;
    Ok(())
}
