//! Choosing a back end. Their arithmetic is checked by the other suites, in which each is one more ISA.

use std::cell::RefCell;

use zendnnl::Backend::{self, *};
use zendnnl::DataType::{Bf16, F32};
use zendnnl::*;
use zendnnl_backends::Choice;
use zendnnl_base::pool::Pooling;
use zendnnl_base::window::Motion;
use zendnnl_base::{conv, pool, softmax};
use zendnnl_reference as reference;
use zendnnl_test_support::{Storage, Stored, StoredTensor, random_values};

use crate::harness::{ALL, INF, NAN, tensor};

const OPTIONAL: [(Backend, bool); 5] = [
    (OneDnn, cfg!(feature = "onednn")),
    (AmdBlis, cfg!(feature = "amdblis")),
    (Libxsmm, cfg!(feature = "libxsmm")),
    (Fbgemm, cfg!(feature = "fbgemm")),
    (AoclDlp, cfg!(feature = "aocldlp")),
];

/// Those that have matmul.
pub const MATMUL: &[Backend] = &[OneDnn, AmdBlis, Libxsmm, AoclDlp];

thread_local! {
    /// Who computed each call of this test.
    static CALLS: RefCell<Vec<Backend>> = const { RefCell::new(Vec::new()) };
}

pub fn built() -> impl Iterator<Item = Backend> {
    OPTIONAL.into_iter().filter_map(|(backend, is_built)| is_built.then_some(backend))
}

/// Contexts that give a back end every call that it takes.
pub fn hinting(backend: Backend) -> [Context; 3] {
    [1, 2, 5].map(|threads| internal::choosing(&with_threads(threads), Choice::Hinted(backend)))
}

pub fn count(execution: Execution) {
    CALLS.with_borrow_mut(|calls| calls.push(execution.backend()));
}

/// Fails if one of these is in the build, but has computed nothing in this test.
#[track_caller]
pub fn assert_each_ran(backends: &[Backend]) {
    for backend in built().filter(|backend| backends.contains(backend)) {
        let calls = CALLS.with_borrow(|calls| calls.iter().filter(|&&by| by == backend).count());
        println!("{backend} computed {calls} calls");
        assert!(calls > 0, "{backend} ran nothing");
    }
}

fn with_threads(threads: usize) -> Context {
    Context::with_config(Config::default().threads(threads)).unwrap()
}

/// A context for each of these that the build has.
fn named(backends: &[Backend]) -> impl Iterator<Item = Context> {
    built()
        .filter(|backend| backends.contains(backend))
        .map(|backend| with_threads(3).with_backend(backend).unwrap())
}

fn random(shape: &[usize]) -> StoredTensor {
    tensor(shape, &random_values(shape.len() as u64, shape.iter().product()))
}

/// Multiplies random matrices, and checks the result.
fn multiply(
    context: &Context,
    data_type: DataType,
    [batch, m, k, n]: [usize; 4],
    form: [bool; 3],
) -> Result<Execution> {
    let [a_storage, b_storage] = [form[0], form[1]].map(|transposed| Storage { transposed, gap: 0 });
    let (a, b) = (
        Stored::random(1, data_type, (batch, m, k), a_storage),
        Stored::random(2, data_type, (batch, k, n), b_storage),
    );
    let packed = form[2].then(|| PackedWeights::new(context, b.view()).unwrap());
    let [old, mut output] = [(); 2].map(|()| Stored::poisoned(F32, (batch, m, n), Storage::default()));
    let matmul = Matmul::new(a.view(), packed.as_ref().map_or(b.view().into(), Weights::from));
    let outcome = matmul.run(context, output.view_mut());
    let (a, b, data) = (a.view().into(), b.view().into(), reference::Data::ZeroMean);
    match outcome {
        Ok(_) => reference::Matmul { a, b, epilogue: Default::default(), old_output: old.view(), data }
            .verify(&output.view())
            .unwrap(),
        Err(_) => assert!(output.bytes() == old.bytes()),
    }
    outcome
}

#[track_caller]
fn assert_declined(outcome: Result<Execution>, reason: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }) && error.to_string().contains(reason), "{error}");
}

#[test]
fn one_that_the_build_lacks_is_refused_by_name() {
    for (backend, is_built) in OPTIONAL {
        match with_threads(1).with_backend(backend.to_string().to_uppercase().parse().unwrap()) {
            Ok(context) => assert!(is_built && context.backend() == backend),
            Err(error) => {
                assert!(!is_built && error.to_string().ends_with(&format!("found {backend}")), "{error}")
            }
        }
    }
    let names = "native, auto, onednn, amdblis, libxsmm, fbgemm, aocldlp";
    assert_eq!(
        "mkl".parse::<Backend>().unwrap_err().to_string(),
        format!("invalid back end: expected one of {names}, found \"mkl\"")
    );
}

#[test]
#[cfg_attr(
    not(any(feature = "onednn", feature = "amdblis", feature = "libxsmm", feature = "aocldlp")),
    ignore = "the build has no back end with matmul"
)]
fn each_takes_dense_f32_products_in_every_form() {
    for context in named(MATMUL) {
        for shape in
            [[1, 1, 1, 1], [1, 1, 70, 33], [1, 9, 1, 5], [1, 9, 5, 1], [7, 16, 24, 16], [1, 400, 37, 800]]
        {
            for form in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
                assert_eq!(
                    multiply(&context, F32, shape, form).unwrap().kernel(),
                    format!("{}:matmul", context.backend())
                );
            }
        }
    }
}

#[test]
#[cfg_attr(not(feature = "aocldlp"), ignore = "the build has no aocldlp")]
fn aocldlp_takes_bf16_too_and_long_sums_in_every_layout() {
    for context in named(&[AoclDlp]) {
        // Sums of over 1024 come in parts, and a side of 385 ends in a block of one column or row.
        for shape in [[1, 20, 2050, 70], [1, 14, 58, 385], [1, 385, 10, 7], [1, 1, 1100, 33], [2, 5, 1026, 1]]
        {
            for form in (0..4).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
                for data_type in [F32, Bf16] {
                    assert_eq!(multiply(&context, data_type, shape, form).unwrap().backend(), AoclDlp);
                }
            }
        }
        assert_declined(multiply(&context, Bf16, [1, 4, 5, 4], [false; 3]), "an even K");
    }
}

#[test]
#[cfg_attr(not(feature = "onednn"), ignore = "the build has no onednn")]
fn onednn_takes_dense_f32_images_and_scores() {
    for context in named(&[OneDnn]) {
        let (input, motion) =
            (random(&[2, 29, 31, 24]), Motion { strides: [2, 1], padding: [[1; 2]; 2], ..Motion::default() });
        for groups in [1, 3, 24] {
            let (weights, mut output) = (random(&[3, 3, 24 / groups, 72]), tensor(&[2, 15, 31, 72], &[NAN]));
            let call = Conv::new(input.view(), Filter::grouped(weights.view(), groups))
                .strides([2, 1])
                .padding([1; 2], [1; 2]);
            assert_eq!(call.run(&context, output.view_mut()).unwrap().backend(), OneDnn);
            let (request, filter) = (
                conv::Conv {
                    input: input.view(),
                    tables: Default::default(),
                    motion,
                    epilogue: Default::default(),
                },
                conv::PlainFilter { tensor: weights.view(), groups, tables: Default::default() },
            );
            reference::window::verify_conv(&request, &filter, &output.view(), &output.view(), ALL).unwrap();
        }

        let mut output = tensor(&[2, 15, 31, 24], &[NAN]);
        let call = Pool::max(input.view(), [3, 3]).strides([2, 1]).padding([1; 2], [1; 2]);
        assert_eq!(call.run(&context, output.view_mut()).unwrap().backend(), OneDnn);
        let request = pool::Pool { input: input.view(), pooling: Pooling::Max, window: [3, 3], motion };
        reference::window::verify_pool(&request, &output.view(), ALL).unwrap();

        for axis in 0..4 {
            let mut output = tensor(input.view().shape(), &[NAN]);
            assert_eq!(
                Softmax::new(input.view()).axis(axis).run(&context, output.view_mut()).unwrap().backend(),
                OneDnn
            );
            let request = softmax::Softmax {
                input: input.view().into(),
                axis,
                log: false,
                min: false,
                accuracy: Accuracy::Precise,
            };
            reference::softmax::verify(&request, &output.view(), &output.view(), ALL).unwrap();
        }
    }
}

#[test]
#[cfg_attr(not(feature = "fbgemm"), ignore = "the build has no fbgemm")]
fn fbgemm_takes_dense_f32_bags() {
    for context in named(&[Fbgemm]) {
        let (table, mut output) =
            (Matrix::new(&[-1.0f32, -2.0, -3.0, -4.0, -5.0, -6.0], 3, 2).unwrap(), [NAN; 4]);
        let mut reduce = |reduction| {
            Embedding::bags(table, &[0, 2], &[0, 2], reduction)
                .run(&context, MatrixMut::new(&mut output, 2, 2)?)
        };
        assert_eq!(reduce(Reduction::Mean).unwrap().kernel(), "fbgemm:embedding");
        assert_declined(reduce(Reduction::Max), "a sum or a mean");
        assert_eq!(output, [-3.0, -4.0, 0.0, 0.0]);
    }
}

#[test]
#[cfg_attr(
    not(any(
        feature = "onednn",
        feature = "amdblis",
        feature = "libxsmm",
        feature = "fbgemm",
        feature = "aocldlp"
    )),
    ignore = "the build has no back end"
)]
fn a_named_one_declines_what_it_would_get_wrong_and_nothing_runs_in_its_place() {
    for context in named(MATMUL) {
        let (a, b, mut sum) =
            (Matrix::row(&[250u8, 240, 230, 220]), Matrix::row(&[120i8, 110, -125, -100]), [7i32]);
        assert_declined(
            Matmul::new(a, b.transposed()).run(&context, MatrixMut::new(&mut sum, 1, 1).unwrap()),
            "found u8 by s8",
        );
        assert_eq!(sum, [7]);
        assert_declined(multiply(&context, Bf16, [1, 4, 4, 4], [false, false, true]), "bf16");

        let capped = Context::with_config(Config::default().max_isa(Isa::Portable)).unwrap();
        assert_declined(
            multiply(&capped.with_backend(context.backend()).unwrap(), F32, [1; 4], [false; 3]),
            "no cap",
        );
    }
    for context in named(&[OneDnn]) {
        let (image, mut output) = (tensor(&[1, 1, 2, 1], &[-INF]), tensor(&[1; 4], &[7.0]));
        assert_declined(Pool::max(image.view(), [1, 2]).run(&context, output.view_mut()), "found -inf");
        assert_eq!(output.values(), [7.0]);
    }
    for context in named(Backend::ALL) {
        assert_declined(Elementwise::copy(&[1.0f32]).run(&context, &mut [0.0f32]), "an operator that it has");
    }
}

#[test]
fn the_tuner_tries_every_candidate_and_then_keeps_one() {
    let context = with_threads(2).with_backend(Auto).unwrap();
    let by = |context: &Context| multiply(context, F32, [1, 20, 30, 40], [false; 3]).unwrap().backend();
    let candidates: Vec<_> =
        [Native].into_iter().chain(built().filter(|backend| MATMUL.contains(backend))).collect();
    let trials: Vec<_> = (0..5 * candidates.len()).map(|_| by(&context)).collect();
    assert_eq!(trials, candidates.repeat(5));
    assert_eq!([(); 9].map(|()| by(&context.clone())), [by(&context); 9]);

    for _ in 0..25 {
        assert_eq!(multiply(&context, DataType::F16, [1, 4, 4, 4], [false; 3]).unwrap().backend(), Native);
    }
}
