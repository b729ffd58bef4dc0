//! The names of the back ends.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, parse_name};

/// Whose kernels compute a call. All but the first two are optional parts of the build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// zendnnl's own, which take everything.
    #[default]
    Native,
    /// Whichever was the fastest on the first calls of the same shape.
    Auto,
    /// oneDNN: matmul, convolution, pooling and softmax.
    OneDnn,
    /// BLIS: matmul.
    AmdBlis,
    /// libxsmm: matmul, best when small or batched.
    Libxsmm,
    /// FBGEMM: embedding and embedding bag.
    Fbgemm,
    /// AOCL-DLP: matmul.
    AoclDlp,
}

impl Backend {
    /// Every choice, whether or not this build has it.
    pub const ALL: &[Self] =
        &[Self::Native, Self::Auto, Self::OneDnn, Self::AmdBlis, Self::Libxsmm, Self::Fbgemm, Self::AoclDlp];
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Auto => "auto",
            Self::OneDnn => "onednn",
            Self::AmdBlis => "amdblis",
            Self::Libxsmm => "libxsmm",
            Self::Fbgemm => "fbgemm",
            Self::AoclDlp => "aocldlp",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    /// Takes the names that `Display` gives, in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("back end", Self::ALL, text)
    }
}
