//! The C API's sizes, strides and enums. A call reads and writes only its operands, and never panics or hangs.

#![no_main]
#![expect(clippy::needless_update, reason = "some descriptions have every field")]
#![expect(unsafe_op_in_unsafe_fn, reason = "`Caller` does what the API asks of every call")]

mod caller;

use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use zendnnl_capi::attention::*;
use zendnnl_capi::checkpoint::*;
use zendnnl_capi::context::*;
use zendnnl_capi::embedding::*;
use zendnnl_capi::group::*;
use zendnnl_capi::image::*;
use zendnnl_capi::matmul::*;
use zendnnl_capi::micro_kernel::*;
use zendnnl_capi::packer::*;
use zendnnl_capi::reorder::*;
use zendnnl_capi::routed::*;
use zendnnl_capi::rows::*;
use zendnnl_capi::tensor::*;
use zendnnl_capi::weights::*;
use zendnnl_test_support::Guarded;

use crate::caller::{Caller, blank};

/// A description, with its size and these fields.
macro_rules! desc {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $name { size: size_of::<$name>(), $($field $(: $value)?,)* ..blank() }
    };
}

/// The address of a context for each ISA.
static CONTEXTS: LazyLock<[usize; 6]> = LazyLock::new(|| {
    [c"amx", c"avx512_bf16", c"avx512", c"avx_vnni", c"avx2", c"portable"].map(|isa| {
        let (desc, mut context) =
            (desc!(zendnnl_context_desc { threads: 2, max_isa: isa.as_ptr() }), null_mut());
        // SAFETY: both pointers are valid.
        assert_eq!(unsafe { zendnnl_context_create(&desc, &mut context) }, 0);
        context.expose_provenance()
    })
});

const GROUP_SIZES: [i64; 8] = [0, 0, 0, 2, 3, 32, i64::MAX, -1];

type Case = unsafe fn(&mut Caller<'_>, &zendnnl_call);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut caller = Caller::new(bytes);
    let context = std::ptr::with_exposed_provenance(caller.pick(&*CONTEXTS));
    let call = desc!(zendnnl_call { context, threads: caller.member(3), backend: caller.member(3) });
    let case = caller.pick::<Case>(&[
        matmul, packing, group, ukernel, reorder, rows, attention, image, embedding, pieces, checkpoint,
        gated, routed, serving,
    ]);
    // SAFETY: the caller's memory is as it says.
    unsafe { case(&mut caller, &call) };
});

fn product(c: &mut Caller<'_>, [m, k, n]: [i64; 3], output_cols: i64) -> zendnnl_matmul_desc {
    let batch = c.pick(&[1, 2, 0]);
    let ((post_ops, post_op_count), b_batch) = (c.post_ops(&[m, n]), c.pick(&[1, batch]));
    desc!(zendnnl_matmul_desc {
        a: c.tensor(&[batch, m, k]),
        b: c.tensor(&[b_batch, k, n]),
        c: c.tensor(&[batch, m, output_cols]),
        bias: c.optional(&[n]),
        b_storage: c.pick(&[0, 1, 4, -1]),
        alpha: c.perhaps(Caller::float),
        beta: c.float(),
        post_ops,
        post_op_count,
        accuracy: c.member(2),
        quantize_a_to: c.pick(&[0, 7, 11, 1]),
        is_dynamic: c.flag(),
        a_quantization: c.quantization([m, k]),
        b_quantization: c.quantization([k, n]),
        c_quantization: c.quantization([m, n]),
        group_size: c.pick(&GROUP_SIZES),
    })
}

unsafe fn matmul(c: &mut Caller<'_>, call: &zendnnl_call) {
    let shape = [c.size(), c.size(), c.size()];
    let mut desc = product(c, shape, shape[2]);
    // A size may be too small, but one that is too large would be a lie about memory.
    desc.size = (c.near(desc.size as i64) as usize).min(desc.size);
    c.check(|| zendnnl_matmul(call, &desc));
}

unsafe fn packing(c: &mut Caller<'_>, call: &zendnnl_call) {
    let shape = [c.size(), c.size(), c.size()];
    let (desc, mut weights, mut bytes) = (product(c, shape, shape[2]), null_mut(), 0);
    if c.check(|| {
        zendnnl_weights_create_grouped(call, &desc.b, desc.b_quantization, desc.group_size, &mut weights)
    }) {
        let packed = zendnnl_matmul_desc { packed_b: weights, b: blank(), b_quantization: null(), ..desc };
        c.check(|| zendnnl_matmul(call, &packed));
        let (b, tables) = (c.tensor(&shape[1..]), c.quantization([shape[1], shape[2]]));
        c.check(|| zendnnl_weights_unpack(call, weights, &b, tables));
        zendnnl_weights_destroy(weights);
    }
    if c.check(|| zendnnl_prepack_size(call, &desc.b, &mut bytes)) && bytes < 1 << 20 {
        let data = c.buffer(bytes).cast();
        if c.check(|| zendnnl_prepack(call, &desc.b, data, bytes)) {
            let b = zendnnl_tensor { data, ..desc.b };
            let b_storage = c.pick(&[ZENDNNL_STORAGE_PREPACKED, ZENDNNL_STORAGE_PREPACKED_CONSTANT]);
            c.check(|| zendnnl_matmul(call, &zendnnl_matmul_desc { b, b_storage, ..desc }));
            c.check(|| zendnnl_unpack(call, data, bytes, &desc.b));
        }
    }
}

unsafe fn pieces(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (k, rest, group_size) = (c.size(), c.size(), c.pick(&GROUP_SIZES));
    let (first, tables, n) = (c.tensor(&[k, 64]), c.quantization([k, 64]), rest.wrapping_add(64));
    let (mut packer, mut weights, mut bytes) = (null_mut(), null_mut(), 0);
    if !c.check(|| zendnnl_packer_size(call, &first, tables, group_size, n, &mut bytes)) || bytes >= 1 << 20 {
        return;
    }
    let bytes = c.near(bytes as i64).clamp(0, 1 << 20) as usize;
    let memory = if c.flag() { c.buffer(bytes).cast() } else { null_mut() };
    if c.check(|| zendnnl_packer_create(call, &first, tables, group_size, n, memory, bytes, &mut packer)) {
        let (second, tables) = (c.tensor_of(first.data_type, &[k, rest]), c.quantization([k, rest]));
        c.check(|| zendnnl_packer_push(packer, &second, tables, group_size));
        if c.check(|| zendnnl_packer_finish(packer, &mut weights)) {
            multiply_and_destroy(c, call, weights, [k, n]);
        }
    }
}

unsafe fn checkpoint(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (format, bits, groups) = (c.member(4), c.pick(&[4, 8, 3]), c.pick(&[1, 2, 3, 0]));
    let ([k, n], per_word) = ([(); 2].map(|()| c.size().wrapping_mul(8)), i64::from(32 / bits));
    let [weights, scales, zero_points] = match format {
        ZENDNNL_CHECKPOINT_COMPRESSED_TENSORS => [[n, k / per_word], [n, groups], [n / per_word, groups]],
        ZENDNNL_CHECKPOINT_AWQ => [[k, n / per_word], [groups, n], [groups, n / per_word]],
        _ => [[k / per_word, n], [groups, n], [groups, n / per_word]],
    };
    let group_indices = c.indices(&[k.clamp(0, 64)], |c, _| c.member(2).into());
    let desc = desc!(zendnnl_checkpoint_desc {
        format,
        bits,
        group_size: c.pick(&GROUP_SIZES),
        weights: c.tensor_of(ZENDNNL_S32, &weights),
        scales: c.tensor(&scales),
        zero_points: if c.flag() { c.tensor_of(ZENDNNL_S32, &zero_points) } else { c.optional(&scales) },
        group_indices: if c.flag() { group_indices } else { blank() },
    });
    let (output, mut weights) = (c.tensor(&[n, k]), null_mut());
    c.check(|| zendnnl_checkpoint_dequantize(call, &desc, &output));
    if c.check(|| zendnnl_checkpoint_pack(call, &desc, &mut weights)) {
        multiply_and_destroy(c, call, weights, [k, n]);
    }
}

unsafe fn multiply_and_destroy(
    c: &mut Caller<'_>,
    call: &zendnnl_call,
    weights: *mut zendnnl_weights,
    [k, n]: [i64; 2],
) {
    let shape = [c.size(), k, n];
    let desc =
        zendnnl_matmul_desc { packed_b: weights, b: blank(), b_quantization: null(), ..product(c, shape, n) };
    c.check(|| zendnnl_matmul(call, &desc));
    zendnnl_weights_destroy(weights);
}

unsafe fn group(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (k, n, activation, has_downs) = (c.size(), c.size(), c.member(4), c.flag());
    let (mut ups, mut downs, width) = (Vec::new(), Vec::new(), if activation == 0 { n } else { n / 2 });
    for _ in 0..c.byte() % 4 {
        let m = c.size();
        let mut up = product(c, [m, k, n], width);
        if has_downs {
            let mut down = product(c, [m, width, k], k);
            if c.flag() {
                (up.c, down.a) = (blank(), blank());
            }
            downs.push(down);
        }
        ups.push(up);
    }
    let (tokens, top_k) = (c.pick(&[2, 1, 0, 5]), c.pick(&[2, 1, 0, 3]));
    let mixture = c.optional(&[tokens, k]);
    // The rows are as many and as long as the mixture says, or else there are none.
    let [tokens, cols] = [0, 1].map(|axis| mixture.shape[axis]);
    let is_small = mixture.rank == 2 && [tokens, cols].iter().all(|side| (0..256).contains(side));
    let count = if is_small { (tokens * top_k) as usize } else { 0 };
    let rows: Vec<_> = (0..count).map(|_| c.dense_row(mixture.data_type, cols)).collect();
    let row_weights = Guarded::new(&vec![c.float(); count]);
    let desc = desc!(zendnnl_group_matmul_desc {
        mixture,
        top_k,
        rows: if is_small { rows.as_ptr() } else { null() },
        row_weights: c.pick(&[null(), row_weights.as_ptr()]),
        products: ups.as_ptr(),
        count: ups.len() as i64,
        is_chain: c.flag(),
        activation,
        down_projections: if has_downs { downs.as_ptr() } else { null() },
    });
    c.check(|| zendnnl_group_matmul(call, &desc));
}

unsafe fn gated(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (shape, activation) = ([c.size(), c.size(), c.size()], c.member(4));
    let desc = product(c, shape, if activation == 0 { shape[2] } else { shape[2] / 2 });
    c.check(|| zendnnl_gated_matmul(call, &desc, activation));
}

unsafe fn routed(c: &mut Caller<'_>, call: &zendnnl_call) {
    let [tokens, k, n] = [(); 3].map(|()| c.size());
    let (stacks, batch, top_k) = (c.pick(&[1, 2, 0]), c.pick(&[2, 1, 4, 0]), c.pick(&[2, 1, 0, 3]));
    let (activation, has_gates, has_downs, has_logits) = (c.member(4), c.flag(), c.flag(), c.flag());
    let (experts, width) = (stacks * batch, if activation == 0 || has_gates { n } else { n / 2 });
    let mut projections = |is_given: bool, has_a: bool, [k, n]: [i64; 2]| {
        let stack = |_| zendnnl_matmul_desc {
            a: if has_a { c.tensor(&[tokens, k]) } else { blank() },
            b: c.tensor(&[batch, k, n]),
            c: blank(),
            bias: c.optional(&[batch, 1, n]),
            ..if c.flag() { product(c, [tokens, k, n], 0) } else { desc!(zendnnl_matmul_desc {}) }
        };
        let descs: Option<Vec<_>> = is_given.then(|| (0..stacks).map(stack).collect());
        descs.map_or(null(), |descs| c.keep(descs))
    };
    let (up_projections, gate_projections) =
        (projections(true, true, [k, n]), projections(has_gates, true, [k, n]));
    let down_projections = projections(has_downs, false, [width, k]);
    let id = |c: &mut Caller<'_>, _| i64::from(c.byte()) % experts.max(1);
    let desc = desc!(zendnnl_routed_experts_desc {
        count: stacks,
        up_projections,
        gate_projections,
        down_projections,
        activation,
        output: c.tensor(&[tokens, if has_downs { k } else { width }]),
        ids: if has_logits { blank() } else { c.indices(&[tokens, top_k], id) },
        weights: if has_logits { blank() } else { c.tensor(&[tokens, top_k]) },
        expert_map: if c.flag() { c.indices(&[experts], |c, place| id(c, place) - 1) } else { blank() },
        logits: if has_logits { c.tensor(&[tokens, experts]) } else { blank() },
        top_k: c.near(top_k),
        is_sigmoid: c.flag(),
        normalizes: c.flag(),
        scale: c.perhaps(Caller::float),
        selection_bias: c.optional(&[experts]),
        groups: c.member(3).into(),
        kept_groups: c.member(3).into(),
    });
    c.check(|| zendnnl_routed_experts(call, &desc));
}

unsafe fn ukernel(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (m, k, n, mut kernel) = (c.size(), c.size(), c.size(), null_mut());
    let (b, algorithm) = (c.tensor(&[k, n]), c.algorithm());
    let desc = desc!(zendnnl_ukernel_desc {
        m,
        k,
        n,
        batch_size: c.near(1),
        a_stride: c.near(0),
        c_stride: c.near(0),
        d_stride: c.near(0),
        a_type: c.data_type(),
        b_type: b.data_type,
        d_type: c.data_type(),
        adds_c: c.flag(),
        post_ops: &zendnnl_capi::post_op::zendnnl_post_op { algorithm, ..blank() },
        post_op_count: c.flag().into(),
        has_a_scale: c.flag(),
        b_scale_count: c.pick(&[0, 1, n, -1]),
        has_d_scale: c.flag(),
    });
    if !c.check(|| zendnnl_ukernel_create(call.context, &desc, &mut kernel)) {
        return;
    }
    let wanted = [m * k, m * n, m * n].map(|count| count.saturating_mul(4));
    let wanted = wanted
        .into_iter()
        .chain([zendnnl_ukernel_packed_size, zendnnl_ukernel_scratch_size].map(|size| size(kernel) as i64));
    let sizes: Vec<_> = wanted.map(|bytes| c.near(bytes).clamp(0, 1 << 18) as usize).collect();
    let [a, sums, d, packed, scratch] = [0, 1, 2, 3, 4].map(|index| c.buffer(sizes[index]).cast());
    c.check(|| zendnnl_ukernel_pack(kernel, &b, packed, sizes[3]));
    let offsets = zendnnl_ukernel_offsets { a: c.near(0) as usize, b: c.near(0) as usize };
    let args = zendnnl_ukernel_args {
        size: size_of::<zendnnl_ukernel_args>(),
        a,
        a_bytes: sizes[0],
        b: packed,
        b_bytes: sizes[3],
        offsets: &offsets,
        offset_count: 1,
        c: c.pick(&[null_mut(), sums]),
        c_bytes: sizes[1],
        d: c.pick(&[d, null_mut()]),
        d_bytes: sizes[2],
        scratch,
        scratch_bytes: sizes[4],
    };
    let (mut params, operand_count) = (null_mut(), c.byte() % 3);
    let operands: Vec<_> = (0..operand_count).map(|_| c.broadcast(&[m, n])).collect();
    let scales = Guarded::new(&vec![c.float(); c.near(desc.b_scale_count).clamp(0, 1 << 12) as usize]);
    c.check(|| zendnnl_ukernel_attr_params_create(&mut params));
    c.check(|| zendnnl_ukernel_attr_params_set_post_op_args(params, operands.as_ptr(), operand_count.into()));
    if !scales.is_empty() {
        c.check(|| zendnnl_ukernel_attr_params_set_b_scales(params, scales.as_ptr(), scales.len() as i64));
    }
    for set in [zendnnl_ukernel_attr_params_set_a_scale, zendnnl_ukernel_attr_params_set_d_scale] {
        if c.flag() {
            set(params, c.float());
        }
    }
    let given = c.pick(&[params.cast_const(), null()]);
    c.check(|| zendnnl_ukernel_run(kernel, &args, given));
    zendnnl_ukernel_attr_params_destroy(params);
    zendnnl_ukernel_destroy(kernel);
}

unsafe fn reorder(c: &mut Caller<'_>, call: &zendnnl_call) {
    let (batch, sides) = (c.pick(&[1, 2, 0]), [c.size(), c.size()]);
    let [source, output] = [(); 2].map(|()| c.tensor(&[batch, sides[0], sides[1]]));
    let [source_quantization, output_quantization] = [(); 2].map(|()| c.quantization(sides));
    let group_size = c.pick(&GROUP_SIZES);
    let desc =
        desc!(zendnnl_reorder_desc { source, output, source_quantization, output_quantization, group_size });
    c.check(|| zendnnl_reorder(call, &desc));
    let table = c.table(sides);
    let (scales, zero_points) = (c.tensor(&table), c.optional(&table));
    let desc = desc!(zendnnl_dynamic_quantize_desc { source, output, scales, zero_points, group_size });
    c.check(|| zendnnl_dynamic_quantize(call, &desc, 1));
}

unsafe fn rows(c: &mut Caller<'_>, call: &zendnnl_call) {
    let shape: Vec<_> = (0..(c.byte() % 5 + 2) % 5).map(|_| c.size()).collect();
    let (input, axis, epsilon, accuracy) =
        (c.tensor(&shape), c.member(8).wrapping_sub(4), c.float(), c.member(2));
    let output = if c.flag() { input } else { c.tensor(&shape) };
    let length = shape.get(axis as usize).or(shape.last()).map_or(1, |&size| size);
    let [first, second, scale, shift] = [(); 4].map(|()| c.optional(&[length]));
    let (other, is_set) = (c.broadcast(&shape), c.flag());
    match c.byte() % 6 {
        0 => {
            let (algorithm, alpha, beta) = (c.algorithm(), c.float(), c.float());
            let (x, y, condition) = (input, if is_set { other } else { blank() }, c.optional(&shape));
            let desc =
                desc!(zendnnl_elementwise_desc { algorithm, alpha, beta, accuracy, x, y, condition, output });
            c.check(|| zendnnl_elementwise(call, &desc))
        }
        1 => c.check(|| {
            zendnnl_softmax(
                call,
                &desc!(zendnnl_softmax_desc { input, output, axis, is_log: is_set, accuracy }),
            )
        }),
        2 => {
            let residual = c.optional(&shape);
            let desc =
                desc!(zendnnl_norm_desc { input, output, is_rms: is_set, epsilon, scale, shift, residual });
            c.check(|| zendnnl_norm(call, &desc))
        }
        3 => {
            let (mean, variance) = (first, second);
            let desc =
                desc!(zendnnl_batch_norm_desc { input, output, axis, epsilon, mean, variance, scale, shift });
            c.check(|| zendnnl_batch_norm(call, &desc))
        }
        4 => {
            let [cos, sin] = [(); 2].map(|()| c.tensor(&[length / 2]));
            let desc = desc!(zendnnl_rotary_desc { input, output, cos, sin, is_interleaved: is_set });
            c.check(|| zendnnl_rotary(call, &desc))
        }
        _ => {
            let deviations = c.optional(&shape);
            let desc = desc!(zendnnl_compare_desc {
                expected: input,
                actual: other,
                tolerance: epsilon,
                deviations
            });
            c.check(|| zendnnl_compare(call, &desc, &mut blank()))
        }
    };
}

unsafe fn attention(c: &mut Caller<'_>, call: &zendnnl_call) {
    let [batch, heads, queries, keys, size, value_size] = [(); 6].map(|()| c.size());
    let key_heads = c.pick(&[heads, 1, heads / 2]);
    let desc = zendnnl_attention_desc {
        query: c.tensor(&[batch, heads, queries, size]),
        key: c.tensor(&[batch, key_heads, keys, size]),
        value: c.tensor(&[batch, key_heads, keys, value_size]),
        output: c.tensor(&[batch, heads, queries, value_size]),
        mask: if c.flag() { c.broadcast(&[batch, heads, queries, keys]) } else { blank() },
        ..scores(c, [batch, heads, queries])
    };
    c.check(|| zendnnl_attention(call, &desc));
}

/// The settings of an attention that do not depend on its keys.
fn scores(c: &mut Caller<'_>, [batch, heads, queries]: [i64; 3]) -> zendnnl_attention_desc {
    let (causal, scale, window_alignment) = (c.member(3), c.perhaps(Caller::float), c.member(3));
    desc!(zendnnl_attention_desc {
        causal,
        scale,
        window_alignment,
        window: [(); 2].map(|()| if window_alignment == 0 { c.near(0) } else { c.size() }),
        soft_cap: if c.flag() { c.float() } else { 0.0 },
        sinks: c.optional(&[heads]),
        alibi_slopes: c.optional(&[heads]),
        log_sum_exp: c.optional(&[batch, heads, queries]),
    })
}

/// Appends to a cache, and attends over it.
unsafe fn serving(c: &mut Caller<'_>, call: &zendnnl_call) {
    let [heads, tokens, page_tokens, size] = [(); 4].map(|()| c.size());
    let (sequences, key_heads, is_ragged, is_paged) =
        (c.pick(&[2, 1, 3, 0]), c.pick(&[heads, 1]), c.flag(), c.flag());
    let (pages, pages_each) =
        if is_paged { (c.pick(&[4, 1, 0]), c.pick(&[2i64, 1, 3, 0])) } else { (sequences, 1) };
    let (batch, has_dynamic_scales) = (if is_ragged { 1 } else { sequences }, c.flag());
    let below = |limit: i64| move |c: &mut Caller<'_>, _| i64::from(c.byte()) % limit.max(1);
    let [(key_cache, key_scales), (value_cache, value_scales)] = [(); 2].map(|()| {
        let data_type = c.pick(&[
            ZENDNNL_F32,
            ZENDNNL_BF16,
            ZENDNNL_F16,
            ZENDNNL_S8,
            ZENDNNL_F8_E4M3,
            ZENDNNL_Q8_0,
            ZENDNNL_Q4_0,
            ZENDNNL_Q4_K,
        ]);
        let shape = [pages, key_heads, page_tokens, size];
        (c.tensor_of(data_type, &shape), if c.flag() { c.broadcast(&shape[..3]) } else { blank() })
    });
    let [key, value] = [(); 2].map(|()| c.tensor(&[batch, key_heads, tokens, size]));
    let slot = below(pages.wrapping_mul(page_tokens).wrapping_add(1));
    let slots = c.indices(&[batch.wrapping_mul(tokens)], |c, place| slot(c, place) - 1);
    let desc = desc!(zendnnl_append_desc {
        key,
        value,
        slots,
        key_cache,
        value_cache,
        key_scales,
        value_scales,
        has_dynamic_scales
    });
    c.check(|| zendnnl_append(call, &desc));

    let (shape, keys) = ([batch, heads, tokens, size], pages_each.wrapping_mul(page_tokens));
    let start = |_: &mut Caller<'_>, index| tokens.wrapping_mul(index) / sequences.max(1);
    let desc = zendnnl_attention_desc {
        query: c.tensor(&shape),
        key: key_cache,
        value: value_cache,
        key_scales,
        value_scales,
        output: c.tensor(&shape),
        mask: if c.flag() { c.broadcast(&[batch, heads, tokens, keys]) } else { blank() },
        query_starts: if is_ragged { c.indices(&[sequences + 1], start) } else { blank() },
        key_lengths: if c.flag() { c.indices(&[sequences], below(keys.wrapping_add(1))) } else { blank() },
        block_table: if is_paged { c.indices(&[sequences, pages_each], below(pages)) } else { blank() },
        ..scores(c, [batch, heads, tokens])
    };
    c.check(|| zendnnl_attention(call, &desc));
}

unsafe fn image(c: &mut Caller<'_>, call: &zendnnl_call) {
    let [batch, height, width, channels, outputs] = [(); 5].map(|()| c.size());
    let [window, strides, dilation] =
        [(); 3].map(|()| [(); 2].map(|()| i64::from(c.member(3)) + c.near(1) % (1 << 62)));
    let padding = [(); 4].map(|()| i64::from(c.flag()) ^ c.near(0));
    let shape = |dilation: [i64; 2], channels| {
        let [height, width] = [(0, height), (1, width)].map(|(axis, side)| {
            let padded = i128::from(side) + i128::from(padding[2 * axis]) + i128::from(padding[2 * axis + 1]);
            let reach = (i128::from(window[axis]) - 1) * i128::from(dilation[axis]) + 1;
            ((padded - reach) / i128::from(strides[axis].max(1)) + 1) as i64
        });
        [batch, height, width, channels]
    };
    let input = c.tensor(&[batch, height, width, channels]);
    if c.flag() {
        let (output, pooling) = (c.tensor(&shape([1, 1], channels)), c.member(3));
        c.check(|| {
            zendnnl_pool(call, &desc!(zendnnl_pool_desc { input, output, pooling, window, strides, padding }))
        });
        return;
    }
    let (groups, (post_ops, post_op_count)) = (c.pick(&[1, 0, 2, channels]), c.post_ops(&[1, outputs]));
    let [inputs_each, outputs_each] = [channels, outputs].map(|count| count / groups.max(1));
    let filter = match c.flag() {
        true => c.tensor(&[groups, window[0], window[1], inputs_each, outputs_each]),
        false => c.tensor(&[window[0], window[1], inputs_each, outputs]),
    };
    let desc = desc!(zendnnl_conv_desc {
        input,
        filter,
        output: c.tensor(&shape(dilation, outputs)),
        bias: c.optional(&[outputs]),
        groups,
        filter_storage: c.member(2),
        strides,
        dilation,
        padding,
        post_ops,
        post_op_count,
        input_quantization: c.quantization([1, 1]),
        filter_quantization: c.quantization([1, outputs]),
        output_quantization: c.quantization([1, outputs]),
    });
    c.check(|| zendnnl_conv(call, &desc));
    let mut packed_filter = null_mut();
    let (filter, tables) = (&desc.filter, desc.filter_quantization);
    if c.flag()
        && c.check(|| zendnnl_filter_create_quantized(call, filter, tables, groups, &mut packed_filter))
    {
        let packed =
            zendnnl_conv_desc { packed_filter, filter: blank(), filter_quantization: null(), ..desc };
        c.check(|| zendnnl_conv(call, &packed));
        zendnnl_filter_destroy(packed_filter);
    }
}

unsafe fn embedding(c: &mut Caller<'_>, call: &zendnnl_call) {
    let descs: Vec<_> = (0..c.pick(&[1, 2, 0])).map(|_| table_lookup(c)).collect();
    c.check(|| zendnnl_embedding(call, descs.as_ptr(), descs.len() as i64));
}

fn table_lookup(c: &mut Caller<'_>) -> zendnnl_embedding_desc {
    let [rows, cols, count, bags] = [(); 4].map(|()| c.size());
    let (reduction, includes_last_offset, scale_type) = (c.member(4), c.flag(), c.pick(&[1, 2, 0]));
    let mut table = c.tensor(&[rows, cols]);
    if [ZENDNNL_S8, ZENDNNL_U8, ZENDNNL_S4, ZENDNNL_U4].contains(&table.data_type) && !table.data.is_null() {
        // Its strides are not used, and each row is followed by a scale and a bias.
        let [rows, cols] = [table.shape[0], table.shape[1]].map(|side| side.max(0) as u128);
        let codes = if [ZENDNNL_S4, ZENDNNL_U4].contains(&table.data_type) { cols.div_ceil(2) } else { cols };
        let bytes = rows * (codes + if scale_type == ZENDNNL_F16 { 4 } else { 8 });
        table.data = if bytes < 1 << 18 { c.buffer(bytes as usize).cast() } else { null() };
    }
    let index_type = c.pick(&[ZENDNNL_S32, ZENDNNL_S64, ZENDNNL_U32, ZENDNNL_F32]);
    let offset_count = bags.wrapping_add(includes_last_offset.into());
    desc!(zendnnl_embedding_desc {
        table,
        scale_type,
        indices: c.tensor_of(index_type, &[count]),
        offsets: if reduction == 0 { blank() } else { c.tensor_of(index_type, &[offset_count]) },
        includes_last_offset,
        reduction,
        weights: c.optional(&[count]),
        padding_index: c.perhaps(Caller::size),
        output: c.tensor(&[if reduction == 0 { count } else { bags }, cols]),
        quantization: if c.flag() { c.tables([rows, cols]) } else { blank() },
        group_size: c.pick(&GROUP_SIZES),
    })
}
