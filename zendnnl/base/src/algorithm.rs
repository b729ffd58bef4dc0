//! oneDNN's numbers for the element-wise and binary functions.

use crate::error::{Result, invalid};
use crate::{Binary, Eltwise};

macro_rules! algorithms {
    ($($variant:ident = $id:literal,)+) => {
        /// An element-wise or binary function, under the name and the number that oneDNN's
        /// `dnnl_alg_kind_t` has for it. `as u32` gives the number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u32)]
        #[expect(missing_docs, reason = "they are oneDNN's")]
        pub enum Algorithm {
            $($variant = $id,)+
        }

        impl Algorithm {
            /// Every algorithm, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }
    };
}

algorithms! {
    EltwiseRelu = 0x20,
    EltwiseTanh = 0x21,
    EltwiseElu = 0x22,
    EltwiseSquare = 0x23,
    EltwiseAbs = 0x24,
    EltwiseSqrt = 0x25,
    EltwiseLinear = 0x26,
    EltwiseSoftRelu = 0x27,
    EltwiseHardsigmoid = 0x28,
    EltwiseLogistic = 0x29,
    EltwiseExp = 0x2a,
    EltwiseGeluTanh = 0x2b,
    EltwiseSwish = 0x2c,
    EltwiseLog = 0x2d,
    EltwiseClip = 0x2e,
    EltwiseClipV2 = 0x2f,
    EltwisePow = 0x30,
    EltwiseGeluErf = 0x31,
    EltwiseRound = 0x32,
    EltwiseMish = 0x33,
    EltwiseHardswish = 0x34,
    EltwiseReluUseDstForBwd = 0x100,
    EltwiseTanhUseDstForBwd = 0x101,
    EltwiseEluUseDstForBwd = 0x102,
    EltwiseSqrtUseDstForBwd = 0x103,
    EltwiseLogisticUseDstForBwd = 0x104,
    EltwiseExpUseDstForBwd = 0x105,
    EltwiseClipV2UseDstForBwd = 0x106,
    BinaryAdd = 0x1fff0,
    BinaryMul = 0x1fff1,
    BinaryMax = 0x1fff2,
    BinaryMin = 0x1fff3,
    BinaryDiv = 0x1fff4,
    BinarySub = 0x1fff5,
    BinaryGe = 0x1fff6,
    BinaryGt = 0x1fff7,
    BinaryLe = 0x1fff8,
    BinaryLt = 0x1fff9,
    BinaryEq = 0x1fffa,
    BinaryNe = 0x1fffb,
    BinarySelect = 0x1fffc,
}

impl Algorithm {
    /// The algorithm with this number.
    pub fn from_id(id: u32) -> Result<Self> {
        Self::ALL.iter().copied().find(|&algorithm| algorithm as u32 == id).ok_or_else(|| {
            invalid("algorithm", "one of oneDNN's element-wise or binary ids", format_args!("{id:#x}"))
        })
    }

    /// The function of one value that this is, with oneDNN's meaning of `alpha` and `beta`.
    /// A `UseDstForBwd` algorithm gives its forward twin, and a binary one `None`.
    pub fn eltwise(self, alpha: f32, beta: f32) -> Option<Eltwise> {
        use Algorithm::*;
        Some(match self {
            EltwiseRelu | EltwiseReluUseDstForBwd if alpha == 0.0 => Eltwise::Relu,
            EltwiseRelu | EltwiseReluUseDstForBwd => Eltwise::LeakyRelu { slope: alpha },
            EltwiseTanh | EltwiseTanhUseDstForBwd => Eltwise::Tanh,
            EltwiseElu | EltwiseEluUseDstForBwd => Eltwise::Elu { alpha },
            EltwiseSquare => Eltwise::Square,
            EltwiseAbs => Eltwise::Abs,
            EltwiseSqrt | EltwiseSqrtUseDstForBwd => Eltwise::Sqrt,
            EltwiseLinear => Eltwise::Linear { alpha, beta },
            EltwiseSoftRelu => Eltwise::SoftRelu { alpha },
            EltwiseHardsigmoid => Eltwise::HardSigmoid { alpha, beta },
            EltwiseLogistic | EltwiseLogisticUseDstForBwd => Eltwise::Sigmoid,
            EltwiseExp | EltwiseExpUseDstForBwd => Eltwise::Exp,
            EltwiseGeluTanh => Eltwise::GeluTanh,
            EltwiseSwish => Eltwise::Swish { alpha },
            EltwiseLog => Eltwise::Log,
            EltwiseClip | EltwiseClipV2 | EltwiseClipV2UseDstForBwd => {
                Eltwise::Clip { min: alpha, max: beta }
            }
            EltwisePow => Eltwise::Pow { alpha, beta },
            EltwiseGeluErf => Eltwise::GeluErf,
            EltwiseRound => Eltwise::Round,
            EltwiseMish => Eltwise::Mish,
            EltwiseHardswish => Eltwise::HardSwish { alpha, beta },
            _ => return None,
        })
    }

    /// The function of two values that this is. `BinarySelect`, which takes three, gives `None`.
    pub fn binary(self) -> Option<Binary> {
        use Algorithm::*;
        Some(match self {
            BinaryAdd => Binary::Add,
            BinaryMul => Binary::Mul,
            BinaryMax => Binary::Max,
            BinaryMin => Binary::Min,
            BinaryDiv => Binary::Div,
            BinarySub => Binary::Sub,
            BinaryGe => Binary::Ge,
            BinaryGt => Binary::Gt,
            BinaryLe => Binary::Le,
            BinaryLt => Binary::Lt,
            BinaryEq => Binary::Eq,
            BinaryNe => Binary::Ne,
            _ => return None,
        })
    }
}
