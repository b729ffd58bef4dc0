//! Attention as a server uses it: paged and quantised caches, ragged batches, and what changes the scores.

use zendnnl::DataType::{self, *};
use zendnnl::{Append, Attention, Cache, CacheMut, Causal, Context, Matrix, Tensor, TensorMut};
use zendnnl_base::{attention, cache};
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, StoredTensor, bits, check_cases};

use crate::harness::*;

const FORMATS: [DataType; 7] = [F32, Bf16, F16, S8, F8_E4M3, Q8_0, Q4_0];

/// Keys or values. What has not been appended is poisoned, which in every format but s8 is NaN.
#[derive(Clone)]
struct StoredCache {
    format: DataType,
    numbers: StoredTensor,
    scales: Option<StoredTensor>,
    has_dynamic_scales: bool,
}

impl StoredCache {
    fn new(dice: &mut Dice, format: DataType, shape @ [pages, heads, tokens, size]: [usize; 4]) -> Self {
        let numbers = match format {
            Q8_0 | Q4_0 => {
                StoredTensor::dense(U8, &[pages, heads, tokens, format.bytes_for(size)]).filled(|_| 255.0)
            }
            F8_E4M3 => dice.blank(U8, &shape, 1).filled(|_| 255.0),
            _ => {
                let dense_axes = usize::from(!dice.one_in(8));
                dice.blank(format, &shape, dense_axes)
            }
        };
        let (has_dynamic_scales, scale_type) = (dice.one_in(2), dice.float_type());
        let scales = match has_dynamic_scales {
            true => dice.blank(scale_type, &shape[..3], 0),
            false => StoredTensor::dense(scale_type, &[heads, 1]).filled(|head| (2.0 + head as f32) / 128.0),
        };
        Self { format, numbers, scales: matches!(format, S8 | F8_E4M3).then_some(scales), has_dynamic_scales }
    }

    fn view(&self) -> Cache<'_> {
        self.scales
            .iter()
            .map(StoredTensor::view)
            .fold(Cache::encoded(self.format, self.numbers.view()), Cache::scales)
    }

    fn view_mut(&mut self) -> CacheMut<'_> {
        let cache = CacheMut::encoded(self.format, self.numbers.view_mut());
        match (&mut self.scales, self.has_dynamic_scales) {
            (Some(scales), true) => cache.dynamic_scales(scales.view_mut()),
            (Some(scales), false) => cache.scales(scales.view()),
            (None, _) => cache,
        }
    }
}

/// The keys and values of some sequences, in scattered pages.
struct Pages {
    caches: [StoredCache; 2],
    table: Vec<i32>,
    table_cols: usize,
}

impl Pages {
    /// `tokens` has those of one sequence after another. The seed decides the layouts and the scales.
    fn new(
        dice: &mut Dice,
        formats: [DataType; 2],
        tokens: &[StoredTensor; 2],
        lengths: &[i32],
        page_tokens: usize,
    ) -> Self {
        let table_cols =
            lengths.iter().map(|&length| (length as usize).div_ceil(page_tokens)).max().unwrap_or(0);
        let mut table: Vec<_> = (0..(lengths.len() * table_cols) as i32).collect();
        (0..table.len()).for_each(|entry| table.swap(entry, dice.number(0..=entry)));
        let mut caches = [0, 1].map(|half| {
            let view = tokens[half].view();
            StoredCache::new(
                dice,
                formats[half],
                [table.len(), view.shape()[1], page_tokens, view.shape()[3]],
            )
        });
        let mut slots = Vec::new();
        for (pages, &length) in table.chunks_mut(table_cols.max(1)).zip(lengths) {
            slots.extend(
                (0..length as usize)
                    .map(|key| pages[key / page_tokens] * page_tokens as i32 + (key % page_tokens) as i32),
            );
            pages[(length as usize).div_ceil(page_tokens)..].fill(-7);
        }
        let [keys, values] = caches.each_mut().map(StoredCache::view_mut);
        Append::new(tokens[0].view(), tokens[1].view(), &slots)
            .run(&Context::new().unwrap(), keys, values)
            .unwrap();
        Self { caches, table, table_cols }
    }

    fn table(&self, sequences: std::ops::Range<usize>) -> Matrix<'_> {
        let entries = &self.table[sequences.start * self.table_cols..sequences.end * self.table_cols];
        Matrix::new(entries, sequences.len(), self.table_cols).unwrap()
    }
}

fn call<'a>(request: &attention::Attention<'a>) -> Attention<'a> {
    let mut call = Attention::cached(request.query, request.key, request.value).accuracy(request.accuracy);
    call = request.mask.into_iter().fold(call, Attention::mask);
    call = request.causal.into_iter().fold(call, Attention::causal);
    call = request.query_starts.into_iter().fold(call, Attention::query_starts);
    call = request.key_lengths.into_iter().fold(call, Attention::key_lengths);
    call = request.block_table.into_iter().fold(call, Attention::paged);
    call = request.soft_cap.into_iter().fold(call, Attention::soft_cap);
    call = request.sinks.into_iter().fold(call, Attention::sinks);
    call = request.slopes.into_iter().fold(call, Attention::alibi);
    request
        .window
        .into_iter()
        .fold(call, |call, ([before, after], alignment)| call.window(alignment, before, after))
}

/// Where each sequence starts, and then the total.
fn starts_of(lengths: &[i32]) -> Vec<i32> {
    (0..=lengths.len()).map(|end| lengths[..end].iter().sum()).collect()
}

/// A mask that hides long runs of keys, leaves others alone, and changes a few.
fn mask_in_runs(dice: &mut Dice, shape: &[usize]) -> StoredTensor {
    let (shape, run, salt) = (dice.part_of(shape), dice.pick(&[5, 40, 300]), dice.number(0..1000));
    let (data_type, keys) = (dice.pick(&[U8, F32, F16]), shape.last().map_or(1, |&keys| keys.max(1)));
    StoredTensor::dense(data_type, &shape).filled(|i| {
        match ((i % keys + i / keys / 7) / run * 7 + salt) % 5 {
            0..=1 => [-INF, 0.0][usize::from(data_type == U8)],
            2 if data_type != U8 => dice.value(),
            _ => f32::from(data_type == U8),
        }
    })
}

#[test]
fn random_combinations_match_the_reference() {
    check_small_and_large([250, 16], |dice, is_large| {
        let (key_heads, group, sequences) =
            (dice.number(1..=2), dice.pick(&[1, 1, 2, 3, 8, 16]), dice.size(3));
        let queries: Vec<_> = (0..sequences)
            .map(|_| {
                let most = dice.pick(&[1, 3, 40]);
                dice.size(most) as i32
            })
            .collect();
        let lengths: Vec<_> = (0..sequences)
            .map(|_| if is_large { dice.number(1000..2500) } else { dice.size(400) } as i32)
            .collect();
        let (starts, heads) = (starts_of(&queries), key_heads * group);
        let (all_queries, all_keys) = (starts[sequences] as usize, lengths.iter().sum::<i32>() as usize);

        let is_bf16 = dice.one_in(6);
        let formats = [(); 2].map(|()| if is_bf16 { Bf16 } else { dice.pick(&FORMATS) });
        let sizes =
            formats.map(|format| match dice.pick(&[0, 32, 64, 64, 96, if is_large { 64 } else { 576 }]) {
                0 if !matches!(format, Q8_0 | Q4_0) => dice.number(1..70),
                size => size.max(32),
            });
        let tokens = sizes.map(|size| dice.floats(&[1, key_heads, all_keys, size], 1.0));
        let page_tokens = dice.pick(&[1, 5, 16, 16, 128]);
        let pages = Pages::new(dice, formats, &tokens, &lengths, page_tokens);
        let [query_type, output_type] = [(); 2].map(|()| if is_bf16 { Bf16 } else { dice.float_type() });
        let blank = dice.blank(query_type, &[1, heads, all_queries, sizes[0]], 0);
        let query = dice.fill(blank, 4.0);
        let longest = lengths.iter().max().map_or(0, |&length| length as usize);
        let mask = dice.one_in(3).then(|| mask_in_runs(dice, &[1, heads, all_queries, longest]));
        let [sinks, slopes] = [3.0, 0.1].map(|scale| dice.one_in(3).then(|| dice.floats(&[heads], scale)));
        let alignment = dice.pick(&[Causal::TopLeft, Causal::BottomRight, Causal::BottomRight]);
        let request = attention::Attention {
            query_starts: Some(&starts),
            key_lengths: Some(&lengths),
            block_table: Some(pages.table(0..sequences)),
            mask: mask.as_ref().map(StoredTensor::view),
            causal: (!dice.one_in(3)).then_some(alignment),
            window: dice
                .one_in(3)
                .then(|| ([(); 2].map(|()| dice.pick(&[0, 3, 100, 900, usize::MAX])), alignment)),
            soft_cap: dice.pick(&[None, None, Some(0.7), Some(50.0)]),
            sinks: sinks.as_ref().map(StoredTensor::view),
            slopes: slopes.as_ref().map(StoredTensor::view),
            accuracy: dice.accuracy(),
            ..attention::Attention::new(query.view(), pages.caches[0].view(), pages.caches[1].view())
        };

        let (output, budget) = (dice.blank(output_type, &[1, heads, all_queries, sizes[1]], 0), 1 << 21);
        if dice.one_in(4) {
            check(
                request,
                &dice.output(&[1, heads, all_queries]),
                |context, logarithms| {
                    call(&request).run_with_log_sum_exp(context, output.clone().view_mut(), logarithms)
                },
                |_, new| reference::attention::verify_log_sum_exp(&request, new, budget),
            );
        }
        let run = |context: &Context, output: TensorMut<'_>| call(&request).run(context, output);
        check(request, &output, run, |_, new| reference::attention::verify(&request, new, budget))
    });
}

/// Only one ISA multiplies these as pairs, so this is small enough for an emulator, and skips no case there.
#[test]
fn random_prompts_of_bf16_have_odd_sizes_and_hidden_nan() {
    check_cases(1, |dice| {
        for (queries, keys, size, page_tokens, before) in
            [(50, 131, 19, 5, usize::MAX), (70, 201, 32, 16, 40)]
        {
            let mut tokens = [(); 2].map(|()| dice.fill(StoredTensor::dense(Bf16, &[1, 1, keys, size]), 1.0));
            let values = tokens[1].values();
            tokens[1] = tokens[1].clone().filled(|i| if i / size == keys - 3 { NAN } else { values[i] });
            let (lengths, query) =
                ([keys as i32], dice.fill(StoredTensor::dense(Bf16, &[1, 1, queries, size]), 4.0));
            let pages = Pages::new(dice, [Bf16; 2], &tokens, &lengths, page_tokens);
            let request = attention::Attention {
                key_lengths: Some(&lengths),
                block_table: Some(pages.table(0..1)),
                window: Some(([before, 0], Causal::BottomRight)),
                ..attention::Attention::new(query.view(), pages.caches[0].view(), pages.caches[1].view())
            };
            let run = |context: &Context, output: TensorMut<'_>| {
                let execution = call(&request).run(context, output)?;
                assert_eq!(execution.kernel().ends_with("prefill_bf16"), crate::multiplies_bf16(context));
                Ok(execution)
            };
            let output = StoredTensor::dense(Bf16, &[1, 1, queries, size]);
            check(request, &output, run, |_, new| reference::attention::verify(&request, new, ALL));
        }
    });
}

#[test]
fn a_sequence_has_the_same_bits_alone_in_a_ragged_batch_and_in_any_pages() {
    let (queries, lengths) = ([1, 50, 0, 3, 11], [700, 1700, 9, 300, 11]);
    let (query_starts, key_starts) = (starts_of(&queries), starts_of(&lengths));
    check_cases(4, |dice| {
        let (format, window) = (dice.pick(&[F32, Bf16, F16]), dice.pick(&[usize::MAX, 1600, 200]));
        let tokens = [(); 2].map(|()| dice.fill(StoredTensor::dense(format, &[1, 2, 2720, 32]), 1.0));
        let query = dice.fill(StoredTensor::dense(format, &[1, 6, 65, 32]), 3.0);
        let layouts = [16, 7].map(|page_tokens| {
            // The kernel for a few rows needs dense keys.
            std::iter::repeat_with(|| Pages::new(dice, [format; 2], &tokens, &lengths, page_tokens))
                .find(|pages| {
                    pages
                        .caches
                        .iter()
                        .all(|cache| cache::RawCache::new("", &cache.view()).unwrap().has_dense_rows())
                })
                .unwrap()
        });
        for context in crate::contexts() {
            let run = |call: Attention<'_>, queries| {
                let mut output = StoredTensor::dense(format, &[1, 6, queries, 32]);
                call.window(Causal::BottomRight, window, 0).run(context, output.view_mut()).unwrap();
                bits(&output.values())
            };
            let alone: Vec<_> = (0..queries.len())
                .map(|index| {
                    let part = |tensor: &'_ StoredTensor, starts: &[i32]| {
                        (starts[index] as usize..starts[index + 1] as usize, tensor.clone())
                    };
                    let parts = [
                        part(&query, &query_starts),
                        part(&tokens[0], &key_starts),
                        part(&tokens[1], &key_starts),
                    ];
                    let [query, key, value] = parts
                        .each_ref()
                        .map(|(range, tensor)| tensor.view().narrowed(2, range.clone()).unwrap());
                    run(Attention::new(query, key, value), queries[index] as usize)
                })
                .collect();
            let expected: Vec<_> = (0..6)
                .flat_map(|head| {
                    alone.iter().flat_map(move |all| &all[all.len() / 6 * head..][..all.len() / 6])
                })
                .copied()
                .collect();
            for pages in &layouts {
                let call = Attention::cached(query.view(), pages.caches[0].view(), pages.caches[1].view());
                assert!(
                    run(call.query_starts(&query_starts).key_lengths(&lengths).paged(pages.table(0..5)), 65)
                        == expected
                );
            }
        }
    });
}

#[test]
fn appending_keeps_each_value_to_within_its_formats_step() {
    check_cases(60, |dice| {
        let (format, size) = (dice.pick(&FORMATS), dice.pick(&[32, 96]));
        let (tokens, blank) =
            (dice.floats(&[2, 3, 2, size], 1.0), StoredCache::new(dice, format, [2, 3, 4, size]));
        for context in crate::contexts() {
            let mut caches = [blank.clone(), blank.clone()];
            let [keys, values] = caches.each_mut().map(StoredCache::view_mut);
            Append::new(tokens.view(), tokens.view(), &[6, -1, 1, 6]).run(context, keys, values).unwrap();
            for (cache, head) in caches.iter().flat_map(|cache| [0, 1, 2].map(|head| (cache, head))) {
                cache.numbers.assert_gaps_are_intact();
                for (token, [page, place]) in [[0, 1], [1, 2]].into_iter().enumerate() {
                    for (col, actual) in
                        cache::values(&cache.view(), page, head, place).into_iter().enumerate()
                    {
                        let expected = tokens.view().get(&[1, head, token, col]).unwrap();
                        let step = match format {
                            F32 => 0.0,
                            Bf16 | F16 => 1.0 / 256.0,
                            S8 | Q8_0 => 1.0 / 32.0,
                            F8_E4M3 => expected.abs() / 8.0 + 1e-4,
                            // The largest magnitude's opposite is a whole step beyond the range.
                            _ => 0.26,
                        };
                        assert!(
                            (actual - expected).abs() <= step / 2.0,
                            "{actual} for {expected} in {format}"
                        );
                    }
                }
                let untouched =
                    |cache: &StoredCache| cache.numbers.view().get(&[0, head, 0, 0]).unwrap().to_bits();
                assert_eq!(untouched(cache), untouched(&blank));
            }
        }
    });
}

#[test]
fn fp8_rounds_to_even_and_saturates() {
    let codes: Vec<u8> = (0..0x7f).collect();
    let exact = Matrix::from_bytes(F8_E4M3, &codes, zendnnl::Layout::new(1, 0x7f)).unwrap();
    let value = |code: u8| exact.get(0, code.into()).unwrap() as f32;
    let mut cases = vec![(448.0, 0x7e), (1e9, 0x7e), (INF, 0x7e), (NAN, 0x7f)];
    for code in 0..0x7e {
        let tie = (value(code) + value(code + 1)) / 2.0;
        cases.extend([
            (value(code), code),
            (tie.next_down(), code),
            (tie, code + code % 2),
            (tie.next_up(), code + 1),
        ]);
    }
    let (values, expected): (Vec<_>, Vec<_>) =
        cases.iter().flat_map(|&(x, code)| [(x, code), (-x, code | 0x80)]).unzip();
    let shape = [1, 1, 1, values.len()];
    for context in crate::contexts() {
        let (tokens, mut bytes) =
            (Tensor::new(&values, &shape).unwrap(), [(); 2].map(|()| vec![0u8; values.len()]));
        let [keys, values] =
            bytes.each_mut().map(|bytes| CacheMut::encoded(F8_E4M3, TensorMut::new(bytes, &shape).unwrap()));
        Append::new(tokens, tokens, &[0]).run(context, keys, values).unwrap();
        assert_eq!(bytes[1], expected);
    }
}

#[test]
fn a_page_a_length_or_a_slot_out_of_range_is_named() {
    let (query, cache) = (tensor(&[1, 1, 3, 2], &[1.0]), tensor(&[4, 1, 2, 2], &[1.0]));
    let ragged = Attention::new(query.view(), cache.view(), cache.view()).query_starts(&[0, 1, 3]);
    let table = |entries| Matrix::new::<i32>(entries, 2, 2).unwrap();
    let good = ragged.paged(table(&[0, -1, 1, 2])).key_lengths(&[2, 4]);
    let bytes = StoredTensor::dense(U8, &[4, 1, 2, 33]);
    for (call, expected) in [
        (
            good.key_lengths(&[3, 4]),
            "invalid entry 1 of sequence 0 in the block table: expected one of the 4 pages, found -1",
        ),
        (
            good.paged(table(&[0, 0, 4, 2])),
            "invalid entry 0 of sequence 1 in the block table: expected one of the 4 pages, found 4",
        ),
        (good.key_lengths(&[2, 5]), "invalid key length 1: expected 0 to 4, found 5"),
        (good.key_lengths(&[-1, 4]), "invalid key length 0: expected 0 to 4, found -1"),
        (good.key_lengths(&[2]), "invalid key lengths: expected one for each of the 2 sequences, found 1"),
        (
            good.query_starts(&[0, 4, 3]),
            "invalid query start 1: expected starts that rise from 0 to the 3 queries, found 4",
        ),
        (
            good.query_starts(&[0, 1, 2]),
            "invalid query start 2: expected starts that rise from 0 to the 3 queries, found 2",
        ),
        (
            good.query_starts(&[0, 3]),
            "invalid block table: expected a row for each of the 1 sequences, found 2",
        ),
        (
            ragged,
            "invalid key: expected the shape [2, 1, 2, 2], as query is [1, 1, 3, 2], found [4, 1, 2, 2]",
        ),
        (good.soft_cap(-1.0), "invalid soft cap: expected a finite number above zero, found -1"),
        (
            good.causal(Causal::TopLeft).window(Causal::BottomRight, 1, 0),
            "invalid window: expected the causal mask's alignment, TopLeft, found BottomRight",
        ),
        (
            Attention::cached(query.view(), Cache::encoded(Q8_0, bytes.view()), Cache::new(cache.view())),
            "invalid key: expected dense rows and a stride of tokens in whole q8_0 blocks of 34 bytes, found 33 bytes, with the strides [66, 0, 33, 1]",
        ),
    ] {
        assert_eq!(refusal(&[1, 1, 3, 2], |context, output| call.run(context, output)), expected);
    }

    // A window has passed the first page, so that may be gone.
    let passed = good.paged(table(&[0, 0, -1, 2])).window(Causal::BottomRight, 0, 0);
    assert_repeats(
        &output_of(&[1, 1, 3, 2], |output| passed.run(&Context::new().unwrap(), output)),
        &[1.0],
        "window",
    );

    let message = refusal(&[4, 1, 2, 2], |context, keys| {
        Append::new(query.view(), query.view(), &[0, 1, 8]).run(
            context,
            CacheMut::new(keys),
            CacheMut::new(cache.clone().view_mut()),
        )
    });
    assert_eq!(message, "invalid slot 2: expected -1, or one of the 8 in key cache, found 8");
}

#[test]
fn scales_that_are_ambiguous_or_cannot_divide_are_refused() {
    let (tokens, shape) = (tensor(&[1, 2, 1, 4], &[1.0]), [1, 2, 2, 4]);
    for (scales, expected) in [
        (
            tensor(&[2], &[1.0]),
            "invalid key cache's scales: expected two or three axes, such as [2, 1] for one for each head, found [2]",
        ),
        (
            tensor(&[2, 1], &[1.0, 0.0]),
            "invalid key cache's scales: expected finite numbers other than zero, found 0",
        ),
    ] {
        let mut caches = [(); 2].map(|()| StoredTensor::dense(S8, &shape));
        let [keys, values] =
            caches.each_mut().map(|cache| CacheMut::new(cache.view_mut()).scales(scales.view()));
        let refusal =
            Append::new(tokens.view(), tokens.view(), &[1]).run(&Context::new().unwrap(), keys, values);
        assert_eq!(refusal.unwrap_err().to_string(), expected);
    }
}

#[test]
fn the_log_sum_exp_needs_no_values_and_survives_products_that_overflow() {
    for (context, queries) in
        crate::contexts().flat_map(|context| [1, 16, 64].map(|queries| (context, queries)))
    {
        for size in [0, 208] {
            let (query, key) = (
                tensor(&[1, 1, queries, 1], &[2f32.powi(64)]),
                tensor(&[1, 1, 2, 1], &[-(2f32.powi(64)), 0.0]),
            );
            let (value, mut output) =
                (tensor(&[1, 1, 2, size], &[1.0]), StoredTensor::dense(F32, &[1, 1, queries, size]));
            let call = Attention::new(query.view(), key.view(), value.view()).scale(2f32.powi(-126));
            let logarithms =
                output_of(&[1, 1, queries], |to| call.run_with_log_sum_exp(context, output.view_mut(), to));
            assert!(logarithms.iter().all(|x| (x - (-4f32).exp().ln_1p()).abs() < 1e-6), "{logarithms:?}");
        }
    }
}

#[test]
fn few_rows_over_many_keys_keep_many_threads_busy() {
    let context = Context::with_config(zendnnl::Config::default().threads(64)).unwrap();
    // With narrower vectors, 16 rows fill a panel, and so take the kernel whose segments of keys are longer.
    let keys = if context.isa().to_string().starts_with("avx512") { 8192 } else { 16384 };
    for (key_heads, queries) in [(8, 3), (2, 1), (2, 5), (8, 20)] {
        let (query, row) = (tensor(&[1, 32, queries, 128], &[1.0]), [1.0f32; 128]);
        let cache = Tensor::with_strides(&row, &[1, key_heads, keys, 128], &[0, 0, 0, 1]).unwrap();
        let mut output = StoredTensor::dense(F32, &[1, 32, queries, 128]);
        let execution = Attention::new(query.view(), cache, cache).run(&context, output.view_mut()).unwrap();
        assert_eq!(execution.threads(), 64, "{key_heads} key heads and {queries} queries");
        assert_repeats(&output.values(), &[1.0], queries);
    }
}
