use zendnnl::{
    Attention, Compare, Config, Context, Conv, DataType, Elementwise, Eltwise, Embedding, Filter,
    Granularity, Isa, Layout, Matmul, Matrix, MatrixMut, Norm, PackedWeights, Pool, Result, Rotary, Softmax,
    Source, Tensor, TensorMut, Weights, bf16,
};

const SHAPE: [usize; 4] = [1, 2, 20, 20];

/// Runs each operator on ones, and gives the value that fills each output.
fn run_each(context: &Context) -> Result<Vec<f32>> {
    let ones = vec![bf16::ONE; 800];
    let (x, mut results) = (Tensor::new(&ones, &SHAPE)?, Vec::new());
    let mut record = |run: &dyn Fn(TensorMut<'_>) -> Result<zendnnl::Execution>| {
        let mut output = vec![f32::NAN; 800];
        run(TensorMut::new(&mut output, &SHAPE)?)?;
        output.dedup();
        results.extend(output);
        Ok(())
    };
    let (one_query, angles) = (x.narrowed(2, 0..1)?, x.narrowed(3, 0..10)?);
    record(&|output| Elementwise::unary(Eltwise::Pow { alpha: 2.0, beta: 3.0 }, x).run(context, output))?;
    record(&|output| Softmax::new(x).axis(1).run(context, output))?;
    record(&|output| Norm::layer(x).run(context, output))?;
    record(&|output| Attention::new(x, x, x).mask(x).run(context, output))?;
    record(&|mut output| {
        Elementwise::copy(x).run(context, output.reborrow())?;
        Attention::new(one_query, x, x).run(context, output.narrowed(2, 0..1)?)
    })?;
    record(&|mut output| {
        Rotary::new(x, angles, angles).run(context, output.reborrow())?;
        Pool::max(x, [1, 1]).run(context, output)
    })?;
    for (inputs, groups) in [(20, 1), (1, 20)] {
        let filter = Filter::grouped(Tensor::new(&ones[..inputs * 20], &[1, 1, inputs, 20])?, groups);
        record(&|output| Conv::new(x, filter).run(context, output))?;
    }

    let mut row = [0.0f32];
    Embedding::lookup(Matrix::new(&ones, 800, 1)?, &[799]).run(context, MatrixMut::new(&mut row, 1, 1)?)?;
    results.extend([row[0], Compare::new(x, x).run(context)?.match_percent as f32]);
    Ok(results)
}

/// Multiplies by blocks of zeros on each of their routes, and gives the value that fills each output.
fn multiply_blocks(context: &Context) -> Result<Vec<f32>> {
    let (zeros, ones, mut results) = (vec![0; 210 * 20], vec![1.0f32; 64 * 256], Vec::new());
    let plain = Matrix::from_bytes(DataType::Q6_K, &zeros, Layout::new(20, 256))?.transposed();
    let packed = PackedWeights::new(context, plain)?;
    for (m, weights) in [1, 64].into_iter().flat_map(|m| [(m, Weights::from(plain)), (m, (&packed).into())]) {
        let floats = Source::new(Matrix::new(&ones[..m * 256], m, 256)?);
        for source in [floats, floats.quantize_dynamically(DataType::S8, Granularity::Token)] {
            let mut output = vec![f32::NAN; m * 20];
            Matmul::new(source, weights).run(context, MatrixMut::new(&mut output, m, 20)?)?;
            results.extend(output);
        }
    }
    results.dedup();
    Ok(results)
}

#[test]
fn every_operator_fits_a_stack_of_128_kib() {
    for &isa in Isa::ALL {
        let context = Context::with_config(Config::default().max_isa(isa)).unwrap();
        let calls = move || (run_each(&context).unwrap(), multiply_blocks(&context).unwrap());
        let (each, blocks) =
            std::thread::Builder::new().stack_size(128 << 10).spawn(calls).unwrap().join().unwrap();
        assert_eq!(each, [2.0, 0.5, 0.0, 1.0, 1.0, 1.0, 20.0, 1.0, 1.0, 100.0]);
        assert_eq!(blocks, [0.0]);
    }
}
