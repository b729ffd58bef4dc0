//! The flags that describe an attention case.

use std::fmt;

use clap::{ArgAction::Set, Args, Command};
use zendnnl::{Causal, DataType};

use crate::fields::{Parsed, boolean, count, data_type, joined, number, one_of, positive};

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

    #[command(flatten)]
    pub serving: Serving,
}

/// What ZenDNN's tool lacks. These flags apply to the lines of a file too.
#[derive(Args, Clone, Copy, Debug)]
#[command(rename_all = "snake_case")]
pub struct Serving {
    /// The type of the KV cache: a float, s8, f8_e4m3, q8_0 or q4_0; none means that of the queries
    #[arg(long, value_name = "TYPE", default_value = "none", value_parser = type_or_none)]
    pub kv_dt: TypeOrNone,

    /// The tokens in each of the cache's scattered pages [default: it is not paged]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub page_size: Option<usize>,

    /// The size of a value [default: that of a head]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub value_dim: Option<usize>,

    /// Give the first sequence its queries and keys, and the later ones one query and ever fewer keys
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub ragged: bool,

    /// Hide keys that are this many tokens or more from the query
    #[arg(long, value_name = "N", value_parser = positive)]
    pub window: Option<usize>,

    /// The soft cap of the scores
    #[arg(long, value_name = "CAP", value_parser = number)]
    pub soft_cap: Option<f32>,

    /// Give each head a sink
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub sinks: bool,

    /// Add ALiBi's biases
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub alibi: bool,

    /// Also compute each query's log-sum-exp
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub log_sum_exp: bool,
}

impl Serving {
    pub fn has(flag: &str) -> bool {
        Self::augment_args(Command::default()).get_arguments().any(|own| own.get_long() == Some(flag))
    }
}

impl fmt::Display for Serving {
    /// The flags that differ from their defaults, in short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let valued = [
            self.kv_dt.map(|data_type| format!("kv_dt={data_type}")),
            self.page_size.map(|size| format!("page_size={size}")),
            self.value_dim.map(|size| format!("value_dim={size}")),
            self.window.map(|size| format!("window={size}")),
            self.soft_cap.map(|cap| format!("soft_cap={cap}")),
        ];
        let switches = [
            ("ragged", self.ragged),
            ("sinks", self.sinks),
            ("alibi", self.alibi),
            ("log_sum_exp", self.log_sum_exp),
        ];
        let set = switches.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name.to_owned());
        f.write_str(&joined(&valued.into_iter().flatten().chain(set).collect::<Vec<_>>()))
    }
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
