//! `--op=matmul`.

mod case;
mod flags;
mod parse;
mod row;
mod run;

use anyhow::Result;

pub use self::case::{Case, PostOp};
pub use self::flags::Flags;
use crate::bench::{Bench, Outcome};
use crate::cli::Cli;
use crate::fields::Fields;
use crate::report::Row;
use crate::sdpa;
use crate::suite::{self, Format};

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        MiniLM-L6 up,            128,  384,  1536, gelu_erf,   true
        MiniLM-L6 down,          128, 1536,   384, binary_add, true
        BERT-base up,            128,  768,  3072, gelu_erf,   true
        BERT-base down,          128, 3072,   768, binary_add, true
        ResNet-50 1x1,          3136,   64,   256, relu,       true
        DLRM top,                256, 1024,  1024, relu,       true
        GPT-2 logits,              1,  768, 50257
        Llama-2-7B 1 token,        1, 4096, 11008, swish
        Llama-2-7B 16 tokens,     16, 4096, 11008, swish
        Llama-2-7B prompt,       512, 4096,  4096
        BERT-base up,            128,  768,  3072, gelu_erf,   true,  bf16
        Llama-2-7B 1 token,        1, 4096, 11008, swish,      false, bf16
        BERT-base up,            128,  768,  3072, gelu_erf,   true,  int8
        Llama-2-7B 1 token,        1, 4096, 11008, swish,      false, int8
        Llama-2-7B 1 token,        1, 4096, 11008, swish,      false, q4_k
        Llama-2-7B 16 tokens,     16, 4096, 11008, swish,      false, q4_k
        Llama-2-7B prompt,       512, 4096,  4096, none,       false, q4_k";

    const HAS_MODEL_FILES: bool = true;

    fn heeds(flag: &str, format: Format) -> bool {
        match format {
            _ if sdpa::Flags::has(flag) => false,
            Format::Full => flag == "ndims",
            Format::Model => !["k", "n"].contains(&flag),
            Format::BuiltIn | Format::Flags => true,
        }
    }

    fn ignores(&self, flag: &str) -> bool {
        Self::ignores(self, flag)
    }

    fn from_flags(cli: &Cli) -> Result<Option<Self>> {
        parse::from_flags(cli)
    }

    fn columns(cli: &Cli, format: Format, fields: &[String]) -> Vec<&'static str> {
        parse::columns(cli, format, fields)
    }

    fn parse(cli: &Cli, format: Format, fields: &mut Fields<'_>) -> Result<Self> {
        if format == Format::Full {
            parse::full_line(cli, fields)
        } else {
            parse::model_line(cli, format, fields)
        }
    }
}

impl suite::Rows for Case {
    fn sample_row(&self) -> Row {
        row::rows(self, &vec![Outcome::default(); self.n.len()]).pop().unwrap_or_default()
    }

    fn run(&self, bench: &mut Bench) -> Result<Vec<Row>> {
        bench.use_backend(self.backend);
        Ok(row::rows(self, &run::measure(self, bench)?))
    }
}
