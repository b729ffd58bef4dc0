//! What a bug report needs to know of the machine and the build.

use std::env::consts::{ARCH, OS};
use std::io::Write;

use anyhow::Result;
use zendnnl::internal::{Op, machine};
use zendnnl::{Backend, Config, Context, Isa};

use crate::cli::Cli;
use crate::cpu_name::cpu_name;

pub fn print(cli: &Cli) -> Result<()> {
    let context = Context::with_config(cli.config()?)?;
    let cpu = machine(&context).cpu;
    let is_usable = |&&isa: &&Isa| {
        Context::with_config(Config::default().max_isa(isa)).is_ok_and(|capped| capped.isa() == isa)
    };
    let facts = [
        ("Version", format!("{} for {OS} on {ARCH}", env!("CARGO_PKG_VERSION"))),
        ("CPU", cpu_name().unwrap_or_else(|| "unknown".into())),
        ("Caches", format!("planned for {} KiB of L1 and {} KiB of L2", cpu.l1 >> 10, cpu.l2 >> 10)),
        ("Tuned as", cpu.tuning.name.into()),
        ("ISA", context.isa().to_string()),
        ("Usable ISAs", list(Isa::ALL.iter().filter(is_usable))),
        ("Threads", context.threads().to_string()),
        ("Back ends", list(Backend::ALL.iter().filter(|&&backend| context.with_backend(backend).is_ok()))),
        ("Operators", list(Op::ALL.iter().filter(|op| op.is_built).map(|op| op.name))),
    ];
    for (name, value) in facts {
        writeln!(std::io::stdout(), "{:<15}{value}", format!("{name}:"))?;
    }
    Ok(())
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
