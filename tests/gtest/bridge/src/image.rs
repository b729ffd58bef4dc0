//! Convolution and pooling.

use zendnnl::{Conv, Filter, PackedFilter, Pool};

use crate::operand::Output;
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

    /// How a window moves. Each pair has the vertical size first.
    struct Motion {
        strides: [usize; 2],
        /// Pooling has none.
        dilation: [usize; 2],
        /// Top, bottom, left and right.
        padding: [usize; 4],
    }

    struct Conv<'a> {
        images: Operand<'a>,
        filter: Operand<'a>,
        groups: usize,
        pack_filter: bool,
        bias: Operand<'a>,
        motion: Motion,
    }

    struct Pool<'a> {
        /// "max", "average" or "average_with_padding".
        kind: &'a str,
        images: Operand<'a>,
        window: [usize; 2],
        motion: Motion,
    }

    extern "Rust" {
        fn conv(context: &Context, call: &Conv, output: Output) -> Result<()>;
        fn pool(context: &Context, call: &Pool, output: Output) -> Result<()>;
    }
}

fn conv(context: &Context, call: &ffi::Conv, mut output: Output) -> Outcome {
    guarded(|| {
        let ffi::Motion { strides, dilation, padding: [top, bottom, left, right] } = call.motion;
        let filter = Filter::grouped(call.filter.tensor()?, call.groups);
        let packed = call.pack_filter.then(|| PackedFilter::new(&context.0, filter)).transpose()?;
        let conv = Conv::new(call.images.tensor()?, packed.as_ref().map_or(filter, Filter::from));
        let mut conv = conv.strides(strides).dilation(dilation).padding([top, bottom], [left, right]);
        if let Some(bias) = call.bias.given() {
            conv = conv.bias(bias.matrix()?);
        }
        conv.run(&context.0, output.tensor()?).map(drop)
    })
}

fn pool(context: &Context, call: &ffi::Pool, mut output: Output) -> Outcome {
    guarded(|| {
        let ffi::Motion { strides, padding: [top, bottom, left, right], .. } = call.motion;
        let images = call.images.tensor()?;
        let pool = match call.kind {
            "max" => Pool::max(images, call.window),
            "average" => Pool::average(images, call.window),
            "average_with_padding" => Pool::average_with_padding(images, call.window),
            other => panic!("no pooling is named {other}"),
        };
        let pool = pool.strides(strides).padding([top, bottom], [left, right]);
        pool.run(&context.0, output.tensor()?).map(drop)
    })
}
