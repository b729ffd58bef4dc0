//! Look-ups and bags.

use zendnnl::{Embedding, EmbeddingTable, Reduction, Result};

use crate::operand::{Operand, Output};
use crate::{Context, Outcome, guarded};

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    extern "C++" {
        include!("tests/gtest/bridge/bridge.h");
        include!("tests/gtest/bridge/operand.h");
        type Context = crate::Context;
        type Operand<'a> = crate::operand::Operand<'a>;
        type Output<'a> = crate::operand::Output<'a>;
    }

    struct Embedding<'a> {
        table: Operand<'a>,
        /// That of the scale and the bias which follow each row of integers. Empty for a table of floats.
        scale_type: &'a str,
        indices: &'a [i64],
        /// Empty for none.
        weights: &'a [f32],
        /// Negative for none.
        padding_index: i64,
    }

    struct Bags<'a> {
        /// "sum", "mean" or "max".
        reduction: &'a str,
        offsets: &'a [i64],
        include_last_offset: bool,
    }

    extern "Rust" {
        fn lookup(context: &Context, call: &Embedding, output: Output) -> Result<()>;
        fn bags(context: &Context, call: &Embedding, bags: &Bags, output: Output) -> Result<()>;
    }
}

fn lookup(context: &Context, call: &ffi::Embedding, output: Output) -> Outcome {
    guarded(|| call.run(context, Embedding::lookup(call.table()?, call.indices), output))
}

fn bags(context: &Context, call: &ffi::Embedding, bags: &ffi::Bags, output: Output) -> Outcome {
    guarded(|| {
        let reduction = match bags.reduction {
            "sum" => Reduction::Sum,
            "mean" => Reduction::Mean,
            "max" => Reduction::Max,
            other => panic!("no reduction is named {other}"),
        };
        let embedding = Embedding::bags(call.table()?, call.indices, bags.offsets, reduction);
        let embedding = if bags.include_last_offset { embedding.include_last_offset() } else { embedding };
        call.run(context, embedding, output)
    })
}

impl<'a> ffi::Embedding<'a> {
    fn table(&self) -> Result<EmbeddingTable<'a>> {
        let Operand { data_type, shape, bytes } = self.table;
        match self.scale_type {
            "" => self.table.matrix().map(EmbeddingTable::from),
            scale_type => EmbeddingTable::rowwise(data_type.parse()?, bytes, shape[1], scale_type.parse()?),
        }
    }

    fn run(&self, context: &Context, mut embedding: Embedding<'a>, mut output: Output) -> Result<()> {
        if !self.weights.is_empty() {
            embedding = embedding.weights(self.weights);
        }
        if let Ok(index) = self.padding_index.try_into() {
            embedding = embedding.padding_index(index);
        }
        embedding.run(&context.0, output.matrix()?).map(drop)
    }
}
