//! The operators that a build can leave out, by `--cfg=zendnnl_without="NAME"`.

use zendnnl_base::error::unimplemented;

use crate::Result;

/// An operator, and whether this build has it.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    /// As the build's flags spell it.
    pub name: &'static str,
    /// Whether its kernels are linked.
    pub is_built: bool,
}

macro_rules! ops {
    ($($constant:ident $name:literal),+) => {
        impl Op {
            $(
                #[doc = $name]
                pub const $constant: Self = Self { name: $name, is_built: !cfg!(zendnnl_without = $name) };
            )+

            /// Every operator.
            pub const ALL: &[Self] = &[$(Self::$constant),+];
        }
    };
}

ops! {
    MATMUL "matmul",
    GROUP "grp_matmul",
    MICRO_KERNEL "micro_kernel",
    REORDER "reorder",
    EMBEDDING "embag",
    NORM "normalization",
    ATTENTION "sdpa",
    ROTARY "rotary",
    SOFTMAX "softmax",
    ELEMENTWISE "eltwise",
    CONV "conv",
    POOL "pool",
    COMPARE "compare"
}

impl Op {
    /// Refuses an operator that was left out. What follows is then dead code, and the linker drops its kernels.
    #[inline(always)]
    pub fn require(self) -> Result<()> {
        if self.is_built { Ok(()) } else { Err(unimplemented(self.name)) }
    }

    /// Whether this build has an operator that needs the GEMM kernels.
    #[inline(always)]
    pub fn any_uses_gemm() -> bool {
        [Self::MATMUL, Self::GROUP, Self::MICRO_KERNEL, Self::ATTENTION, Self::CONV]
            .iter()
            .any(|op| op.is_built)
    }

    /// Refuses to pack weights if both operators that use them were left out.
    #[inline(always)]
    pub fn require_packing() -> Result<()> {
        if Self::GROUP.is_built { Ok(()) } else { Self::MATMUL.require() }
    }
}
