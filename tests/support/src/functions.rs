//! The functions of one value and of two.

use zendnnl_base::Binary::{self, *};
use zendnnl_base::Eltwise::{self, *};

/// Each function of one value, with its usual parameters.
pub const USUAL: [Eltwise; 22] = [
    Relu,
    LeakyRelu { slope: 0.01 },
    Elu { alpha: 1.0 },
    GeluErf,
    GeluTanh,
    Sigmoid,
    Swish { alpha: 1.0 },
    Swish { alpha: 1.702 },
    Tanh,
    SoftRelu { alpha: 1.0 },
    Mish,
    HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 },
    HardSwish { alpha: 1.0 / 6.0, beta: 0.5 },
    Clip { min: 0.0, max: 6.0 },
    Linear { alpha: 0.3, beta: -2.0 },
    Abs,
    Square,
    Sqrt,
    Pow { alpha: 1.0, beta: 1.7 },
    Exp,
    Log,
    Round,
];

/// Parameters that are negative, zero, large, or have a form of their own.
pub const UNUSUAL: [Eltwise; 17] = [
    LeakyRelu { slope: 0.0 },
    Elu { alpha: -0.3 },
    Swish { alpha: -0.3 },
    Swish { alpha: 0.0 },
    SoftRelu { alpha: -1.0 },
    SoftRelu { alpha: 7.3 },
    HardSigmoid { alpha: 0.0, beta: 0.25 },
    HardSwish { alpha: -3.0, beta: 20.0 },
    HardSwish { alpha: 0.0, beta: 0.25 },
    Linear { alpha: 0.0, beta: 3.0 },
    Pow { alpha: 0.0, beta: 2.0 },
    Pow { alpha: 2.0, beta: 0.0 },
    Pow { alpha: 1.0, beta: 0.5 },
    Pow { alpha: 1.0, beta: 2.0 },
    Pow { alpha: -0.7, beta: 3.0 },
    Pow { alpha: 1.0, beta: -1.0 },
    Pow { alpha: 3.0, beta: -40.5 },
];

/// Each function of two values.
pub const BINARY: [Binary; 12] = [Add, Sub, Mul, Div, Max, Min, Ge, Gt, Le, Lt, Eq, Ne];

/// Both lists of functions of one value.
pub fn all() -> Vec<Eltwise> {
    [&USUAL[..], &UNUSUAL].concat()
}
