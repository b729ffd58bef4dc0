//! Matmul on each of its routes, and packing. The result of each benchmark is checked.

use criterion::{Criterion, Throughput};
use zendnnl::DataType::{self, *};
use zendnnl::{Context, Eltwise, Matmul, Matrix, PackedWeights, Weights};
use zendnnl_base::matmul::Epilogue;
use zendnnl_reference::Data;
use zendnnl_test_support::{Storage, Stored, random_values};

const SHAPES: [(usize, usize, usize); 5] =
    [(32, 32, 32), (1, 4096, 4096), (16, 4096, 4096), (128, 768, 3072), (1024, 1024, 1024)];

fn verify(a: Matrix<'_>, b: Matrix<'_>, epilogue: Epilogue<'_>, output: &Stored) {
    let reference = zendnnl_reference::Matmul {
        a: a.into(),
        b: b.into(),
        epilogue,
        old_output: output.view(),
        data: Data::ZeroMean,
    };
    reference.verify_within(&output.view(), 1 << 24).unwrap();
}

fn bench_shape(
    criterion: &mut Criterion,
    context: &Context,
    [a_type, b_type]: [DataType; 2],
    (m, k, n): (usize, usize, usize),
) {
    let a = Stored::random(1, a_type, (1, m, k), Storage::default());
    let [by_rows, by_cols] =
        [false, true].map(|transposed| Stored::random(2, b_type, (1, k, n), Storage { transposed, gap: 0 }));
    let (a, b, bias, gelu) = (a.view(), by_rows.view(), random_values(3, n), [Eltwise::GeluErf.into()]);
    let packed = PackedWeights::new(context, b).unwrap();

    let mut group = criterion.benchmark_group(format!("{a_type}_{b_type}/{m}x{k}x{n}"));
    group.throughput(Throughput::Elements((2 * m * k * n) as u64));
    let mut bench = |name: &str, matmul: Matmul<'_>, epilogue: Epilogue<'_>| {
        group.bench_function(name, |bencher| {
            let mut output = Stored::poisoned(F32, (1, m, n), Storage::default());
            bencher.iter(|| matmul.run(context, output.view_mut()).unwrap());
            verify(a, b, epilogue, &output);
        });
    };
    for (name, weights) in
        [("packed", Weights::from(&packed)), ("plain", b.into()), ("transposed", by_cols.view().into())]
    {
        bench(name, Matmul::new(a, weights), Epilogue::default());
    }
    let fused = Epilogue { bias: Some(Matrix::row(&bias)), post_ops: &gelu, ..Epilogue::default() };
    bench("packed_bias_gelu", Matmul::new(a, &packed).bias(&bias).post_ops(&gelu), fused);

    group.throughput(Throughput::Bytes(packed.size_in_bytes() as u64));
    group.bench_function("packing", |bencher| {
        let (mut last, mut output) = (packed.clone(), Stored::poisoned(F32, (1, m, n), Storage::default()));
        bencher.iter(|| last = PackedWeights::new(context, by_cols.view()).unwrap());
        Matmul::new(a, &last).run(context, output.view_mut()).unwrap();
        verify(a, b, Epilogue::default(), &output);
    });
}

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let context = Context::new().unwrap();
    for types in [[F32, F32], [Bf16, Bf16], [F16, F16], [U8, S8], [S8, S4], [F32, S4]] {
        SHAPES.into_iter().for_each(|shape| bench_shape(&mut criterion, &context, types, shape));
    }
    criterion.final_summary();
}
