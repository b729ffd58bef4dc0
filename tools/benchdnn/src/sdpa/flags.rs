//! The flags that describe an attention case.

use clap::{ArgAction::Set, Args, Command};
use zendnnl::{Causal, DataType};

use crate::fields::{Parsed, boolean, count, data_type, number, one_of, positive};

pub const LAYOUTS: [(&str, bool); 2] = [("bhsd", false), ("bshd", true)];
const ALIGNMENTS: [(&str, Causal); 2] =
    [("top_left", Causal::TopLeft), ("bottom_right", Causal::BottomRight)];

/// With an alias, clap takes this for a value instead of for a flag that may be missing.
type TypeOrNone = Option<DataType>;

#[derive(Args, Debug)]
#[group(id = "sdpa")]
#[command(rename_all = "snake_case")]
pub struct Flags {
    /// Heads of queries
    #[arg(long, value_name = "N", value_parser = positive)]
    pub num_heads: Option<usize>,

    /// Queries
    #[arg(long, value_name = "N", value_parser = positive)]
    pub seq_len: Option<usize>,

    /// The size of a head
    #[arg(long, value_name = "N", value_parser = positive)]
    pub head_dim: Option<usize>,

    /// Keys; 0 means as many as queries
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub kv_seq_len: usize,

    /// Heads of keys and values, also for the lines of a file [default: as many as of queries]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub num_kv_heads: Option<usize>,

    /// The axes of an additive mask: 0 for none, 2 or 4
    #[arg(long, value_name = "N", default_value = "0", value_parser = mask_axes)]
    pub mask_ndims: usize,

    /// The type of the mask; none means f32
    #[arg(long, value_name = "TYPE", default_value = "none", value_parser = type_or_none)]
    pub mask_dt: TypeOrNone,

    /// Hide later keys
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub is_causal: bool,

    /// top_left as in ZenDNN, or bottom_right for a cache; also for the lines of a file
    #[arg(long, value_name = "CORNER", default_value = "top_left", value_parser = |text: &str| one_of(text, &ALIGNMENTS))]
    pub causal_alignment: Causal,

    /// The factor of the scores; 0 means 1/sqrt(head_dim)
    #[arg(long, default_value = "0", allow_negative_numbers = true, value_parser = number)]
    pub scale: f32,

    /// The type of the output; none means that of the queries
    #[arg(long, value_name = "TYPE", default_value = "none", value_parser = type_or_none)]
    pub out_dt: TypeOrNone,

    /// The order of the axes in memory: bhsd or bshd
    #[arg(long, value_name = "ORDER", default_value = "bhsd", action = Set, value_parser = |text: &str| one_of(text, &LAYOUTS))]
    pub qkv_layout: bool,
}

impl Flags {
    pub fn has(flag: &str) -> bool {
        Self::augment_args(Command::default()).get_arguments().any(|own| own.get_long() == Some(flag))
    }
}

pub fn mask_axes(text: &str) -> Parsed<usize> {
    count(text).ok().filter(|axes| [0, 2, 4].contains(axes)).ok_or("expected 0, 2 or 4".into())
}

pub fn type_or_none(text: &str) -> Parsed<TypeOrNone> {
    if text.eq_ignore_ascii_case("none") { Ok(None) } else { data_type(text).map(Some) }
}
