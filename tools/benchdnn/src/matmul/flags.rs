//! The flags that describe a matmul case.

use clap::{ArgAction::Set, Args};
use zendnnl::{Backend, DataType};

use super::case::PostOp;
use crate::factors::Granularity;
use crate::fields::{boolean, count, data_type, list, number, positive};
use crate::kernel_name;

/// With the full path, clap takes a list for one value instead of for a repeated flag.
type List<T> = std::vec::Vec<T>;

#[derive(Args, Debug)]
#[command(rename_all = "snake_case")]
pub struct Flags {
    /// The rank of the operands; with 3, lines have a batch size before M
    #[arg(long, default_value = "2", value_parser = clap::value_parser!(u8).range(2..=3))]
    pub ndims: u8,

    /// Matrices in a batch
    #[arg(long, value_parser = positive)]
    pub bs: Option<usize>,

    /// Rows of the source
    #[arg(long, value_parser = positive)]
    pub m: Option<usize>,

    /// Columns of the source
    #[arg(long, value_parser = positive)]
    pub k: Option<usize>,

    /// Columns of the output; a:b:c chains layers
    #[arg(long, value_parser = |text: &str| list(text, positive))]
    pub n: Option<List<usize>>,

    /// The type of the source
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub sdt: DataType,

    /// The type of the weights
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub wdt: DataType,

    /// The type of the output
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub ddt: DataType,

    /// Add a bias
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub bias: bool,

    /// The type of the bias
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub bias_dt: DataType,

    /// Post-ops, such as gelu_erf:binary_add
    #[arg(long, value_name = "LIST", default_value = "none", value_parser = PostOp::list)]
    pub post_ops: List<PostOp>,

    /// The type of the operands of binary post-ops
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub post_op_dt: DataType,

    /// One of ZenDNN's kernels. Those of AOCL-DLP, oneDNN and libxsmm, batched_sgemm and auto choose a back end
    #[arg(long, value_name = "NAME", default_value = "none", value_parser = kernel_name::of_matmul)]
    pub kernel_name: Backend,

    /// Pack the weights beforehand [default: true, but false for a batch]
    #[arg(long, value_name = "BOOL", action = Set, value_parser = boolean)]
    pub is_weights_const: Option<bool>,

    /// The source is stored K x M
    #[arg(long = "isTransA", value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub is_trans_a: bool,

    /// The weights are stored N x K
    #[arg(long = "isTransB", value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub is_trans_b: bool,

    /// What A·B is multiplied by
    #[arg(long, default_value = "1", allow_negative_numbers = true, value_parser = number)]
    pub alpha: f32,

    /// The factor of the old output
    #[arg(long, default_value = "0", allow_negative_numbers = true, value_parser = number)]
    pub beta: f32,

    /// For integer weights: none, per-tensor, per-channel or per-group
    #[arg(long, alias = "scale_granularity", value_name = "KIND", default_value = "per-channel", value_parser = Granularity::of_weights)]
    pub weight_scale_granularity: Granularity,

    /// The values of K that share a scale
    #[arg(long, alias = "group_size", value_name = "N", default_value = "0", value_parser = count)]
    pub weight_group_size: usize,

    /// The type of the weights' scales
    #[arg(long, alias = "scale_dt", value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub weight_scale_dt: DataType,

    /// With integer weights, quantise a float source in each call
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = boolean)]
    pub dynamic_quant: bool,

    /// For a quantised source: per-tensor, per-token or per-group; none leaves floats as they are
    #[arg(long, value_name = "KIND", default_value = "per-tensor", value_parser = Granularity::of_source)]
    pub src_scale_granularity: Granularity,

    /// The values of K that share a scale [default: as for the weights]
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true, value_parser = count)]
    pub src_group_size: usize,

    /// The type of the source's scales
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = data_type)]
    pub src_scale_dt: DataType,
}
