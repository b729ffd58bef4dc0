//! The functions and sizes that make up the kernels, gathered once for each level.

use zendnnl_base::matmul::{Source, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Accuracy, DataType, Element, Eltwise, Isa, bf16, f16};
use zendnnl_simd::{Bf16Dot, QuadDot, Simd};

use super::arithmetic::{Arithmetic, Bf16Pairs, Fma, Pairs, Quads, SmallQuads, Word};
use super::corrections::{self, ColumnTermsFn};
use super::decode::{self, Bf16ToF32, Codes, Decode, ExpandFn, F16ToF32, Words};
use super::dots::{self, DOT_ROWS};
use super::epilogue::{self, FinishFn};
use super::in_place::MicroKernels;
use super::micro::{TileFn, Tiles};
use super::pack::{self, PackFn};
use super::panels::format::{BF16, BYTES, F16, F32, NIBBLES};
use super::panels::{Format, Geometry};
use super::source::{self, PrepareFn};
use crate::bounds::Bounds;
use crate::eltwise::{self, Block};
use crate::rows::{self, Rows};

/// One arithmetic on one format of weights.
#[derive(Debug)]
pub struct Kernel {
    pub isa: Isa,
    pub name: &'static str,
    pub word: Word,
    /// The longest fold, or zero if it has none.
    pub max_fold: usize,
    /// [`Arithmetic::CODE_OFFSET`].
    pub code_offset: i32,
    /// For B as words.
    pub tiles: Tiles,
    /// Unless B is stored as words.
    pub decoder: Option<Decoder>,
    /// By the number of rows, from 1.
    pub dots: Option<[TileFn; DOT_ROWS]>,
    /// For a few rows by plain weights.
    pub in_place: MicroKernels,
}

#[derive(Debug)]
pub struct Decoder {
    /// These decode in registers, and take whole panels only.
    pub tiles: Tiles,
    /// Whether that costs so little that it is worth repeating for several tiles.
    pub is_cheap: bool,
    pub expand: ExpandFn,
}

/// All that a level has. Its functions may be called only on a CPU that has the level.
#[derive(Debug)]
pub struct Family {
    pub isa: Isa,
    pub geometry: Geometry,
    pub prepare: PrepareFn,
    pub load: unsafe fn(&RawMatrix, Rows),
    pub pack: PackFn,
    pub column_terms: ColumnTermsFn,
    pub finish: FinishFn,
    pub apply: unsafe fn(Eltwise, Accuracy, Block, Rows),
    pub bounds: unsafe fn(&RawMatrix) -> Bounds,
    /// By [`Format`].
    float: [Kernel; 5],
    bf16: Option<Kernel>,
    /// For bytes and for nibbles: with one integer sum, and with a fold for each group.
    exact: [Kernel; 2],
    grouped: [Kernel; 2],
}

/// Builds families whose full tile is `ROWS` rows of `VECTORS` vectors, or `FOLD_ROWS` rows if it folds.
pub struct Tiling<const ROWS: usize, const FOLD_ROWS: usize, const VECTORS: usize>;

impl<const ROWS: usize, const FOLD_ROWS: usize, const VECTORS: usize> Tiling<ROWS, FOLD_ROWS, VECTORS> {
    pub const fn family<S: Simd>(isa: Isa) -> Family {
        Family {
            isa,
            geometry: Geometry { lanes: S::LANES, panel_cols: VECTORS * S::LANES },
            prepare: source::prepare::<S>,
            load: rows::load::<S>,
            pack: pack::pack::<S>,
            column_terms: corrections::column_terms::<S>,
            finish: epilogue::finish::<S>,
            apply: eltwise::apply::<S>,
            bounds: Bounds::of_matrix::<S>,
            float: [
                Self::with_dots::<S, f32>(Self::direct::<Fma<S>, F32, false>(isa, "f32")),
                Self::with_dots::<S, bf16>(Self::decoding::<Fma<S>, Bf16ToF32, BF16, false>(isa, "f32_bf16")),
                Self::with_dots::<S, f16>(Self::decoding::<Fma<S>, F16ToF32, F16, false>(isa, "f32_f16")),
                Self::decoding::<Fma<S>, Codes<8, 4>, BYTES, false>(isa, "f32_int8"),
                Self::decoding::<Fma<S>, Codes<4, 4>, NIBBLES, false>(isa, "f32_int4"),
            ],
            bf16: None,
            exact: [
                Self::decoding::<Pairs<S>, Codes<8, 2>, BYTES, false>(isa, "int8"),
                Self::decoding::<Pairs<S>, Codes<4, 2>, NIBBLES, false>(isa, "int8_int4"),
            ],
            grouped: [
                Self::decoding::<Pairs<S>, Codes<8, 2>, BYTES, true>(isa, "int8_groups"),
                Self::decoding::<SmallQuads<S>, Codes<4, 1>, NIBBLES, true>(isa, "int8_int4_groups"),
            ],
        }
    }

    pub const fn with_quads<T: QuadDot>(base: Family, isa: Isa) -> Family {
        Family {
            isa,
            exact: [
                Self::direct::<Quads<T>, BYTES, false>(isa, "int8"),
                Self::decoding::<Quads<T>, Codes<4, 1>, NIBBLES, false>(isa, "int8_int4"),
            ],
            grouped: [
                Self::direct::<Quads<T>, BYTES, true>(isa, "int8_groups"),
                Self::decoding::<Quads<T>, Codes<4, 1>, NIBBLES, true>(isa, "int8_int4_groups"),
            ],
            ..base
        }
    }

    pub const fn with_bf16<T: Bf16Dot>(base: Family, isa: Isa) -> Family {
        Family { isa, bf16: Some(Self::direct::<Bf16Pairs<T>, BF16, false>(isa, "bf16")), ..base }
    }

    const fn direct<A: Arithmetic, const FORMAT: usize, const FOLDS: bool>(
        isa: Isa,
        name: &'static str,
    ) -> Kernel {
        let (tiles, max_fold) = (Self::tiles::<A, Words, FOLDS>(true), if FOLDS { A::MAX_FOLD } else { 0 });
        Kernel {
            isa,
            name,
            word: A::WORD,
            max_fold,
            code_offset: A::CODE_OFFSET,
            tiles,
            decoder: None,
            dots: None,
            in_place: MicroKernels::new::<A, FORMAT, FOLDS>(),
        }
    }

    const fn decoding<A: Arithmetic, D: Decode, const FORMAT: usize, const FOLDS: bool>(
        isa: Isa,
        name: &'static str,
    ) -> Kernel {
        let tiles = Self::tiles::<A, D, FOLDS>(false);
        let decoder = Decoder { tiles, is_cheap: !D::NEEDS_SCALES, expand: decode::expand::<A::Simd, D> };
        Kernel { decoder: Some(decoder), ..Self::direct::<A, FORMAT, FOLDS>(isa, name) }
    }

    const fn tiles<A: Arithmetic, D: Decode, const FOLDS: bool>(all_widths: bool) -> Tiles {
        Tiles::new::<A, D, FOLDS, VECTORS>(if FOLDS { FOLD_ROWS } else { ROWS }, all_widths)
    }

    const fn with_dots<S: Simd, T: Element>(kernel: Kernel) -> Kernel {
        Kernel { dots: Some(dots::table::<S, T>()), ..kernel }
    }
}

impl Family {
    #[inline]
    pub fn f32_tiles(&self) -> &Tiles {
        &self.float[Format::F32 as usize].tiles
    }

    /// The kernel that takes these weights as floats. It can compute anything.
    #[inline]
    pub fn float(&self, b: &WeightsInfo) -> &Kernel {
        &self.float[Format::of(b.data_type) as usize]
    }

    /// The fastest kernel for checked operands, and the length of its folds.
    #[inline]
    pub fn choose(&self, a: &Source<'_>, a_group_size: usize, b: &WeightsInfo) -> (&Kernel, usize) {
        let (a_type, has_offsets) = (a.compute_type(), b.tables[2].is_some());
        if a_type.is_float() || has_offsets {
            let bf16 =
                self.bf16.as_ref().filter(|_| (a_type, b.data_type) == (DataType::Bf16, DataType::Bf16));
            return (bf16.unwrap_or(self.float(b)), 0);
        }
        let (group, width) =
            (a_group_size.min(b.group_size), usize::from(Format::of(b.data_type) == Format::Nibbles));
        if group >= b.k {
            return (&self.exact[width], 0);
        }
        let kernel = &self.grouped[width];
        let fold = (4..=kernel.max_fold.min(group)).rev().find(|&fold| fold % 4 == 0 && group % fold == 0);
        fold.filter(|_| !a.is_asymmetric()).map_or((self.float(b), 0), |fold| (kernel, fold))
    }
}
