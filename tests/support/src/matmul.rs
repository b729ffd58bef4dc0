//! Random matrix products, checked against the reference.

use proptest::prelude::*;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::{Binary, Eltwise, Matrix, MatrixMut, PostOp};
use zendnnl_reference::{Data, Matmul};

use crate::{Layout, Stored};

/// One of each element-wise function.
pub const FUNCTIONS: [Eltwise; 9] = [
    Eltwise::Relu,
    Eltwise::LeakyRelu { slope: 0.1 },
    Eltwise::GeluErf,
    Eltwise::GeluTanh,
    Eltwise::Sigmoid,
    Eltwise::Swish { alpha: 1.0 },
    Eltwise::Swish { alpha: -1.702 },
    Eltwise::Tanh,
    Eltwise::Clip { min: -0.5, max: 2.0 },
];

/// A post-op, without the memory of its operand.
#[derive(Clone, Copy, Debug)]
enum Step {
    Eltwise(Eltwise),
    Binary { operation: Binary, one_row: bool, one_col: bool, layout: Layout },
    BinaryWithOutput(Binary),
}

/// The description of a product.
#[derive(Clone, Debug)]
pub struct Case {
    /// M, K and N.
    pub shape: (usize, usize, usize),
    /// Whether B is to be packed.
    pub packed: bool,
    layouts: (Layout, Layout),
    output_gap: usize,
    alpha: f32,
    beta: f32,
    has_bias: bool,
    steps: Vec<Step>,
    seed: u64,
}

/// The operands of a case, ready to be multiplied.
pub struct Operands<'a> {
    /// M×K.
    pub a: Matrix<'a>,
    /// K×N.
    pub b: Matrix<'a>,
    /// The values of the epilogue's bias.
    pub bias: Option<&'a [f32]>,
    /// What follows the sums.
    pub epilogue: Epilogue<'a>,
}

impl Case {
    /// Any product with sizes up to these. Small sizes, where the special paths are, come often.
    pub fn up_to(m: usize, k: usize, n: usize) -> impl Strategy<Value = Self> {
        let size = |most: usize| prop_oneof![1 => 0..=most.min(9), 1 => 0..=most.min(40), 2 => 0..=most];
        Self::with_shape((size(m), size(k), size(n)))
    }

    /// Any product of these shapes.
    pub fn with_shape(shape: impl Strategy<Value = (usize, usize, usize)>) -> impl Strategy<Value = Self> {
        let operation = || prop_oneof![Just(Binary::Add), Just(Binary::Mul)];
        let step = prop_oneof![
            4 => proptest::sample::select(&FUNCTIONS[..]).prop_map(Step::Eltwise),
            3 => (operation(), any::<(bool, bool)>(), Layout::any())
                .prop_map(|(operation, (one_row, one_col), layout)| Step::Binary { operation, one_row, one_col, layout }),
            1 => operation().prop_map(Step::BinaryWithOutput),
        ];
        let epilogue = prop_oneof![
            Just((1.0, 0.0, false, vec![])),
            (
                prop_oneof![Just(1.0), -2.0..2.0f32],
                prop_oneof![Just(0.0), Just(1.0), -2.0..2.0f32],
                any::<bool>(),
                proptest::collection::vec(step, 0..4)
            ),
        ];
        (shape, any::<bool>(), (Layout::any(), Layout::any()), 0..3usize, epilogue, any::<u32>()).prop_map(
            |(shape, packed, layouts, output_gap, (alpha, beta, has_bias, steps), seed)| Self {
                shape,
                packed,
                layouts,
                output_gap,
                alpha,
                beta,
                has_bias,
                steps,
                seed: seed.into(),
            },
        )
    }

    /// Has `multiply` compute this case, panics unless the reference agrees, and returns the output.
    pub fn check(&self, multiply: impl FnOnce(&Operands<'_>, MatrixMut<'_>)) -> Vec<f32> {
        let (m, k, n) = self.shape;
        let a = Stored::random(self.seed, m, k, self.layouts.0);
        let b = Stored::random(self.seed + 1, k, n, self.layouts.1);
        let bias = crate::Guarded::new(&crate::random_values(self.seed + 2, n));
        let bias = self.has_bias.then_some(&*bias);

        let operand = |(step, seed): (&Step, u64)| match *step {
            Step::Binary { one_row, one_col, layout, .. } => {
                Stored::random(seed, if one_row { 1 } else { m }, if one_col { 1 } else { n }, layout)
            }
            _ => Stored::poisoned(0, 0, 0),
        };
        let operands: Vec<_> = self.steps.iter().zip(self.seed + 4..).map(operand).collect();
        let post_ops: Vec<_> = std::iter::zip(&self.steps, &operands)
            .map(|(step, operand)| match *step {
                Step::Eltwise(function) => PostOp::Eltwise(function),
                Step::Binary { operation, .. } => PostOp::Binary(operation, operand.view()),
                Step::BinaryWithOutput(operation) => PostOp::BinaryWithOutput(operation),
            })
            .collect();
        let epilogue =
            Epilogue { alpha: self.alpha, beta: self.beta, bias: bias.map(Matrix::row), post_ops: &post_ops };

        let (old_output, mut output) = (self.initial_output(), self.initial_output());
        multiply(&Operands { a: a.view(), b: b.view(), bias, epilogue }, output.view_mut());
        let reference = Matmul {
            a: a.view(),
            b: b.view(),
            epilogue,
            old_output: old_output.view(),
            data: Data::ZeroMean,
        };
        if let Err(mismatch) = reference.verify(&output.view()) {
            panic!("{mismatch}");
        }
        output.values()
    }

    fn initial_output(&self) -> Stored {
        let (m, _, n) = self.shape;
        if self.beta != 0.0 || self.steps.iter().any(|step| matches!(step, Step::BinaryWithOutput(_))) {
            Stored::random(self.seed + 3, m, n, Layout { transposed: false, gap: self.output_gap })
        } else {
            Stored::poisoned(m, n, self.output_gap)
        }
    }
}
