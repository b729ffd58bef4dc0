/// @file
/// The C API of zendnnl, for C99 and later.
///
/// - An operator takes a zendnnl_call, which may be NULL, and a description. Zero a description, set its `size`
///   to its sizeof, and then set what you need: zero is the default of every field that has one.
/// - A pointer must be valid for what its tensor or count describes, and nothing else may write that memory during
///   the call. An output overlaps no other operand, except where that is allowed.
/// - A call does what was asked, or returns another status than ZENDNNL_OK, and zendnnl_last_error says why.
/// - Any number of threads may call at once. Destroying NULL does nothing.

// `tools/bazel run //tools/c_header` makes this file from the sources beside it.

#ifndef ZENDNNL_H_
#define ZENDNNL_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "zendnnl_config.h"

/// The values of a zendnnl_algorithm.
enum {
  ZENDNNL_ELTWISE_RELU = 0x20,
  ZENDNNL_ELTWISE_TANH = 0x21,
  ZENDNNL_ELTWISE_ELU = 0x22,
  ZENDNNL_ELTWISE_SQUARE = 0x23,
  ZENDNNL_ELTWISE_ABS = 0x24,
  ZENDNNL_ELTWISE_SQRT = 0x25,
  ZENDNNL_ELTWISE_LINEAR = 0x26,
  ZENDNNL_ELTWISE_SOFT_RELU = 0x27,
  ZENDNNL_ELTWISE_HARDSIGMOID = 0x28,
  ZENDNNL_ELTWISE_LOGISTIC = 0x29,
  ZENDNNL_ELTWISE_EXP = 0x2a,
  ZENDNNL_ELTWISE_GELU_TANH = 0x2b,
  ZENDNNL_ELTWISE_SWISH = 0x2c,
  ZENDNNL_ELTWISE_LOG = 0x2d,
  ZENDNNL_ELTWISE_CLIP = 0x2e,
  ZENDNNL_ELTWISE_CLIP_V2 = 0x2f,
  ZENDNNL_ELTWISE_POW = 0x30,
  ZENDNNL_ELTWISE_GELU_ERF = 0x31,
  ZENDNNL_ELTWISE_ROUND = 0x32,
  ZENDNNL_ELTWISE_MISH = 0x33,
  ZENDNNL_ELTWISE_HARDSWISH = 0x34,
  ZENDNNL_ELTWISE_RELU_USE_DST_FOR_BWD = 0x100,
  ZENDNNL_ELTWISE_TANH_USE_DST_FOR_BWD = 0x101,
  ZENDNNL_ELTWISE_ELU_USE_DST_FOR_BWD = 0x102,
  ZENDNNL_ELTWISE_SQRT_USE_DST_FOR_BWD = 0x103,
  ZENDNNL_ELTWISE_LOGISTIC_USE_DST_FOR_BWD = 0x104,
  ZENDNNL_ELTWISE_EXP_USE_DST_FOR_BWD = 0x105,
  ZENDNNL_ELTWISE_CLIP_V2_USE_DST_FOR_BWD = 0x106,
  ZENDNNL_BINARY_ADD = 0x1fff0,
  ZENDNNL_BINARY_MUL = 0x1fff1,
  ZENDNNL_BINARY_MAX = 0x1fff2,
  ZENDNNL_BINARY_MIN = 0x1fff3,
  ZENDNNL_BINARY_DIV = 0x1fff4,
  ZENDNNL_BINARY_SUB = 0x1fff5,
  ZENDNNL_BINARY_GE = 0x1fff6,
  ZENDNNL_BINARY_GT = 0x1fff7,
  ZENDNNL_BINARY_LE = 0x1fff8,
  ZENDNNL_BINARY_LT = 0x1fff9,
  ZENDNNL_BINARY_EQ = 0x1fffa,
  ZENDNNL_BINARY_NE = 0x1fffb,
  ZENDNNL_BINARY_SELECT = 0x1fffc,
};

/// The most axes of a tensor.
#define ZENDNNL_MAX_RANK 8

/// An instruction set and a group of threads. Any number of threads may use one at once.
typedef struct zendnnl_context zendnnl_context;

/// A copy of a filter, in the order in which the kernels read it. It never changes.
typedef struct zendnnl_filter zendnnl_filter;

/// Makes a zendnnl_weights from pieces, so that a loader never holds a whole tensor twice. One thread uses it at a time.
///
/// A piece is some consecutive columns of the K x N weights, with their part of any quantization, which may be NULL.
/// Each but the last has a multiple of 64 columns, and one with several square blocks starts at a block. The group size is as in zendnnl_weights_create_grouped.
typedef struct zendnnl_packer zendnnl_packer;

/// Operators whose shapes, types and options are fixed, and whose memory is given in each run. It keeps no copy of any
/// weights, and any number of threads may run it at once.
typedef struct zendnnl_plan zendnnl_plan;

/// Makes a plan from the operators that run on its context.
typedef struct zendnnl_recorder zendnnl_recorder;

/// A planned product, after oneDNN's BRGEMM ukernel: sums = [C +] A0 B0 + A1 B1 + ..., and
/// D = post_ops(a_scale * b_scales * sums) / d_scale. A call runs on the calling thread and allocates nothing. Any
/// number of threads may call one at once, each with scratch memory of its own.
typedef struct zendnnl_ukernel zendnnl_ukernel;

/// What changes from call to call. It must supply exactly what the kernel declares.
typedef struct zendnnl_ukernel_attr_params zendnnl_ukernel_attr_params;

/// A copy of some weights with their scales, in the order in which the kernels read them. It never changes.
typedef struct zendnnl_weights zendnnl_weights;

/// The outcome of a call. Unless it is ZENDNNL_OK, the outputs are untouched.
typedef int32_t zendnnl_status;
/// The call did what was asked.
#define ZENDNNL_OK 0
/// An argument is wrong in itself, or does not fit another.
#define ZENDNNL_INVALID 1
/// The request makes sense, but nothing here can run it.
#define ZENDNNL_UNSUPPORTED 2
/// An allocation failed.
#define ZENDNNL_OUT_OF_MEMORY 3
/// A fault in the library or in a back end, after which the outputs may hold anything.
#define ZENDNNL_INTERNAL 4

/// Whose kernels compute a call. The ZENDNNL_DEPENDS_ macros say which of the optional ones this build has.
typedef int32_t zendnnl_backend;
/// The library's own, unless ZenDNN's variables hint at another.
#define ZENDNNL_BACKEND_DEFAULT 0
/// The library's own.
#define ZENDNNL_BACKEND_NATIVE 1
/// Whichever was the fastest on the process's first calls of the same shape.
#define ZENDNNL_BACKEND_AUTO 2
/// oneDNN: matmul, convolution, pooling and softmax.
#define ZENDNNL_BACKEND_ONEDNN 3
/// BLIS: matmul.
#define ZENDNNL_BACKEND_AMDBLIS 4
/// libxsmm: matmul.
#define ZENDNNL_BACKEND_LIBXSMM 5
/// FBGEMM: embedding and embedding bag.
#define ZENDNNL_BACKEND_FBGEMM 6
/// AOCL-DLP: matmul.
#define ZENDNNL_BACKEND_AOCLDLP 7

/// How a call is to run. NULL in its place means all the defaults.
typedef struct zendnnl_call {
  /// Of this struct.
  size_t size;
  /// By default, one that the whole process shares.
  const struct zendnnl_context *context;
  /// The most of the context's threads to use. By default, all.
  int32_t threads;
  /// What the logs say of the call, before its kernel and its time.
  const char *label;
  /// Whose kernels are to compute it. If they cannot, the call fails with ZENDNNL_UNSUPPORTED.
  zendnnl_backend backend;
  /// With this it goes to the library's own kernels instead.
  bool backend_is_hint;
} zendnnl_call;

/// How elements are stored. The values that ZenDNN has are the same there.
typedef int32_t zendnnl_data_type;
/// Marks a tensor as absent.
#define ZENDNNL_NONE 0
/// IEEE 754 binary32.
#define ZENDNNL_F32 1
/// IEEE 754 binary16.
#define ZENDNNL_F16 2
/// The upper half of a float.
#define ZENDNNL_BF16 3
/// int32_t.
#define ZENDNNL_S32 4
/// int64_t, for indices only.
#define ZENDNNL_S64 5
/// int8_t.
#define ZENDNNL_S8 7
/// -8 to 7, two to a byte. The element with the even index is in the low half.
#define ZENDNNL_S4 8
/// uint32_t, for indices only.
#define ZENDNNL_U32 9
/// uint8_t.
#define ZENDNNL_U8 11
/// 0 to 15, two to a byte.
#define ZENDNNL_U4 12
/// GGML's blocks of 32 elements in 34 bytes.
#define ZENDNNL_Q8_0 256
/// GGML's blocks of 32 elements in 18 bytes.
#define ZENDNNL_Q4_0 257
/// GGML's blocks of 32 elements in 20 bytes.
#define ZENDNNL_Q4_1 258
/// GGML's blocks of 32 elements in 22 bytes.
#define ZENDNNL_Q5_0 259
/// GGML's blocks of 32 elements in 24 bytes.
#define ZENDNNL_Q5_1 260
/// GGML's blocks of 256 elements in 84 bytes.
#define ZENDNNL_Q2_K 261
/// GGML's blocks of 256 elements in 110 bytes.
#define ZENDNNL_Q3_K 262
/// GGML's blocks of 256 elements in 144 bytes.
#define ZENDNNL_Q4_K 263
/// GGML's blocks of 256 elements in 176 bytes.
#define ZENDNNL_Q5_K 264
/// GGML's blocks of 256 elements in 210 bytes.
#define ZENDNNL_Q6_K 265
/// GGML's blocks of 32 elements in 18 bytes.
#define ZENDNNL_IQ4_NL 266
/// GGML's blocks of 256 elements in 136 bytes.
#define ZENDNNL_IQ4_XS 267
/// GGML's blocks of 32 elements in 17 bytes.
#define ZENDNNL_MXFP4 268
/// The OCP's 8-bit float, as PyTorch's float8_e4m3fn.
#define ZENDNNL_F8_E4M3 128

/// A view of the caller's memory.
///
/// Where a matrix is needed, it has up to 3 axes: a batch, rows and columns. One of the last two has a stride of 1.
typedef struct zendnnl_tensor {
  /// The first element, at any alignment, unless it is of a list of indices or of their weights. That of an output is written through this pointer.
  const void *data;
  /// ZENDNNL_NONE where an operand is left out.
  zendnnl_data_type data_type;
  /// The number of axes.
  int32_t rank;
  /// The length of each axis.
  int64_t shape[ZENDNNL_MAX_RANK];
  /// The step along each axis, in elements. If all are zero, the tensor is dense and the last axis runs fastest.
  /// So to repeat a single value, give it a shape of ones.
  int64_t strides[ZENDNNL_MAX_RANK];
} zendnnl_tensor;

/// Which later keys are hidden.
typedef int32_t zendnnl_causal;
/// None.
#define ZENDNNL_CAUSAL_NONE 0
/// The first query sees only the first key.
#define ZENDNNL_CAUSAL_TOP_LEFT 1
/// The last query sees every key: the queries are the newest tokens in a cache.
#define ZENDNNL_CAUSAL_BOTTOM_RIGHT 2

/// How closely the exponential, the logarithm and what is built on them are computed.
typedef int32_t zendnnl_accuracy;
/// Within 4 ULP, for every input.
#define ZENDNNL_ACCURACY_PRECISE 0
/// Faster, and within 2^-14 of the value.
#define ZENDNNL_ACCURACY_NATIVE 1

/// softmax(scale * Q K' + mask) V. Each tensor is floats with the axes [batch, heads, tokens, size]. K and V may also be
/// s8, F8_E4M3, Q8_0 or Q4_0; the last two need dense rows and strides in whole blocks.
typedef struct zendnnl_attention_desc {
  /// Of this struct.
  size_t size;
  /// Q.
  struct zendnnl_tensor query;
  /// K, whose heads divide those of Q.
  struct zendnnl_tensor key;
  /// V.
  struct zendnnl_tensor value;
  /// Zeros for a query that sees no key.
  struct zendnnl_tensor output;
  /// Absent; floats to add; or u8, in which zero hides a key. It is broadcast to [batch, heads, queries, keys].
  struct zendnnl_tensor mask;
  /// Which later keys are hidden.
  zendnnl_causal causal;
  /// NULL means 1 / sqrt(size).
  const float *scale;
  /// How closely the exponentials are computed.
  zendnnl_accuracy accuracy;
  /// Absent, or for s8 or FP8 the floats that K is multiplied by. They are broadcast to its first three axes, so one
  /// for each head has the shape [heads, 1].
  struct zendnnl_tensor key_scales;
  /// Likewise for V.
  struct zendnnl_tensor value_scales;
  /// Absent, or s32 for a ragged batch. Q and the outputs then have a batch of 1, in which sequence i has the tokens from
  /// entry i to entry i + 1.
  struct zendnnl_tensor query_starts;
  /// Absent, or s32: the keys that each sequence has.
  struct zendnnl_tensor key_lengths;
  /// Absent, or s32 with a row of pages for each sequence. The first axis of K and V is then their pages.
  struct zendnnl_tensor block_table;
  /// Absent, or floats: for each head, the score of a further key whose value is zero.
  struct zendnnl_tensor sinks;
  /// Absent, or floats: for each head, what a score loses for each token between its query and its key.
  struct zendnnl_tensor alibi_slopes;
  /// Absent, or floats of [batch, heads, queries] that get the logarithm of the softmax's denominator.
  struct zendnnl_tensor log_sum_exp;
  /// The keys that a query sees before its own position, and after it, if there is a window.
  int64_t window[2];
  /// ZENDNNL_CAUSAL_NONE for no window, or else how a query's position is counted.
  zendnnl_causal window_alignment;
  /// Unless it is zero, each scaled score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap;
} zendnnl_attention_desc;

/// Writes new keys and values into their caches, converted or quantised to the type of each.
typedef struct zendnnl_append_desc {
  /// Of this struct.
  size_t size;
  /// Floats with the axes [batch, heads, tokens, size].
  struct zendnnl_tensor key;
  /// Likewise.
  struct zendnnl_tensor value;
  /// s32, for each token of each batch item: its index on a cache's first axis times the length of the third, plus its
  /// index on that. -1 skips the token.
  struct zendnnl_tensor slots;
  /// As K in zendnnl_attention_desc.
  struct zendnnl_tensor key_cache;
  /// As V there.
  struct zendnnl_tensor value_cache;
  /// As there. What is appended is divided by them.
  struct zendnnl_tensor key_scales;
  /// Likewise.
  struct zendnnl_tensor value_scales;
  /// Whether those have an entry for each head of each token, which is set to the largest magnitude there over 127.
  bool has_dynamic_scales;
} zendnnl_append_desc;

/// Turns pairs of values in each head: (x, y) becomes (x cos - y sin, y cos + x sin).
typedef struct zendnnl_rotary_desc {
  /// Of this struct.
  size_t size;
  /// Floats whose last axis is a head.
  struct zendnnl_tensor input;
  /// Of the same shape. It may be the input.
  struct zendnnl_tensor output;
  /// The last axis has one for each of P pairs, and the others are broadcast.
  struct zendnnl_tensor cos;
  /// Likewise.
  struct zendnnl_tensor sin;
  /// Whether pair i is values 2i and 2i + 1, instead of i and P + i.
  bool is_interleaved;
} zendnnl_rotary_desc;

/// Whose conventions the tensors of a layer follow. It has K inputs in G groups, N outputs, and P quants in an int32_t.
typedef int32_t zendnnl_checkpoint_format;
/// qweight is K/P x N, scales G x N and qzeros G x N/P. The zero points are stored minus one.
#define ZENDNNL_CHECKPOINT_GPTQ 0
/// The same, with the zero points as they are.
#define ZENDNNL_CHECKPOINT_GPTQ_V2 1
/// AWQ's "gemm" version: qweight is K x N/P, scales G x N and qzeros G x N/P.
#define ZENDNNL_CHECKPOINT_AWQ 2
/// "pack-quantized": weight_packed is N x K/P, weight_scale N x G, and weight_zero_point N/P x G, or N x G of s8.
#define ZENDNNL_CHECKPOINT_COMPRESSED_TENSORS 3

/// The tensors of one linear layer, exactly as they lie in a checkpoint.
typedef struct zendnnl_checkpoint_desc {
  /// Of this struct.
  size_t size;
  /// Their conventions.
  zendnnl_checkpoint_format format;
  /// Of a quant: 4 or 8.
  int32_t bits;
  /// The inputs in each group but the last, or zero if the groups divide them evenly.
  int64_t group_size;
  /// Words of s32.
  struct zendnnl_tensor weights;
  /// f32, bf16 or f16.
  struct zendnnl_tensor scales;
  /// Absent if the middle of the range stands for zero.
  struct zendnnl_tensor zero_points;
  /// Absent, or g_idx: one axis of s32. If it is out of order, the activations of a matmul cannot have groups.
  struct zendnnl_tensor group_indices;
} zendnnl_checkpoint_desc;

/// Calls work(argument) up to `count` times, on different threads where it can, and returns when those calls have.
/// They share one queue and never wait for each other, so fewer calls are only slower.
typedef void (*zendnnl_executor)(void *host, int32_t count, void (*work)(void *argument), void *argument);

/// The settings of a context.
typedef struct zendnnl_context_desc {
  /// Of this struct.
  size_t size;
  /// The most threads for a call, up to 4096. By default: ZENDNNL_NUM_THREADS, OMP_NUM_THREADS, or the usable cores.
  /// With an executor the default is ZENDNNL_NUM_THREADS, or else 4096, which leaves it to each call.
  int32_t threads;
  /// The highest instruction set, such as "avx2". By default: ZENDNNL_MAX_ISA, or the best that the CPU has.
  const char *max_isa;
  /// Runs parallel work on the host's threads, so that none is started.
  zendnnl_executor executor;
  /// What the executor is given.
  void *host;
  /// The executor opens an OpenMP parallel region of `count` threads. Then `count` is always the call's whole team,
  /// as GCC's OpenMP ends the threads that a smaller one leaves over. The team is the `threads` of the call, or else
  /// of this struct, OMP_NUM_THREADS, or the usable CPUs. It does not survive a fork, so the child of a process
  /// that had threads gets the library's own.
  bool executor_is_openmp;
} zendnnl_context_desc;

/// What becomes of the rows that are looked up.
typedef int32_t zendnnl_reduction;
/// Each is a row of the output, and there are no offsets.
#define ZENDNNL_REDUCTION_LOOKUP 0
/// The sum of each bag.
#define ZENDNNL_REDUCTION_SUM 1
/// That over the sum of the weights, if it is above zero.
#define ZENDNNL_REDUCTION_MEAN 2
/// The greatest value in each column.
#define ZENDNNL_REDUCTION_MAX 3

/// What the stored numbers q of a matrix stand for: (q - zero_point) * scale + offset. Each may be absent.
///
/// The shape of each says which elements share a value. For K x N weights it is 1 x 1, 1 x N, or G x N for groups.
/// For M x K activations it is 1 x 1, M x 1 or M x G. G divides K, unless the call states a group_size.
/// With one, weights may also have an entry for each square block of that size.
typedef struct zendnnl_quantization {
  /// f32, bf16 or f16.
  struct zendnnl_tensor scales;
  /// s32, s8 or u8.
  struct zendnnl_tensor zero_points;
  /// f32, bf16 or f16. Only weights and the source of a reorder can have them.
  struct zendnnl_tensor offsets;
} zendnnl_quantization;

/// A look-up. Every index and offset is checked first. A bag with no rows gives zeros.
typedef struct zendnnl_embedding_desc {
  /// Of this struct.
  size_t size;
  /// Dense rows of any format but s32. With a scale_type, of u8, s8, u4 or s4, each padded to a byte and followed by its scale and its bias.
  struct zendnnl_tensor table;
  /// ZENDNNL_NONE, or for such a table, whose strides are not used, f32 or f16. They stand for scale * q + bias.
  zendnnl_data_type scale_type;
  /// One axis of s32, s64 or u32.
  struct zendnnl_tensor indices;
  /// Likewise: where each bag starts among the indices.
  struct zendnnl_tensor offsets;
  /// Whether one more offset ends the last bag.
  bool includes_last_offset;
  /// What becomes of the rows.
  zendnnl_reduction reduction;
  /// Absent, or an f32 for each index, which multiplies its row.
  struct zendnnl_tensor weights;
  /// NULL, or an index that is left out. It need not be a row of the table.
  const int64_t *padding_index;
  /// Floats, with a dense row for each index or bag.
  struct zendnnl_tensor output;
  /// For a table of integers or FP8 without a scale_type: its tables, as for the source of a reorder.
  struct zendnnl_quantization quantization;
  /// Of those, as in a reorder.
  int64_t group_size;
} zendnnl_embedding_desc;

/// What the memory of some weights holds.
typedef int32_t zendnnl_storage;
/// Plain weights, which each call reads where they lie. No copy is kept.
#define ZENDNNL_STORAGE_PLAIN 0
/// The same, for the weights of a layer: a row of a product gets the same bits whatever other rows share its call.
#define ZENDNNL_STORAGE_CONSTANT 1
/// What zendnnl_prepack made of a matrix of this shape and type. Its scales are read in each call.
#define ZENDNNL_STORAGE_PREPACKED 2
/// The same as ZENDNNL_STORAGE_PREPACKED.
#define ZENDNNL_STORAGE_PREPACKED_CONSTANT 3

/// An element-wise or binary function: one of the ZENDNNL_ELTWISE_ or ZENDNNL_BINARY_ ids, which are oneDNN's.
typedef uint32_t zendnnl_algorithm;
/// As a post-op of zendnnl_matmul alone: the softmax of each row. It needs a copy of the output in f32.
#define ZENDNNL_SOFTMAX_OF_ROWS 196608

/// A step that is applied to each result in f32, while it is still in cache.
typedef struct zendnnl_post_op {
  /// What is computed.
  zendnnl_algorithm algorithm;
  /// With oneDNN's meaning for that function.
  float alpha;
  /// Likewise.
  float beta;
  /// For a binary function: M x N, 1 x N, M x 1 or 1 x 1, or the output itself for what that held before.
  struct zendnnl_tensor operand;
  /// For a select, which keeps the result where this is not zero and takes the operand elsewhere.
  struct zendnnl_tensor condition;
} zendnnl_post_op;

/// C = post_ops(alpha * A B + beta * C + bias). With batches, the smaller starts again when it runs out.
typedef struct zendnnl_matmul_desc {
  /// Of this struct.
  size_t size;
  /// M x K, of f32, bf16, f16, s8 or u8.
  struct zendnnl_tensor a;
  /// K x N, of any type. GGML's blocks run along K, so they have the strides {1, K}.
  struct zendnnl_tensor b;
  /// M x N, of f32, bf16, f16, s32, s8 or u8.
  struct zendnnl_tensor c;
  /// N values, or absent.
  struct zendnnl_tensor bias;
  /// In the place of b and its quantization.
  const struct zendnnl_weights *packed_b;
  /// What the memory of b holds.
  zendnnl_storage b_storage;
  /// Not read: every call sees the bytes that b holds then.
  uint64_t b_version;
  /// NULL means 1.
  const float *alpha;
  /// With 0, C is never read.
  float beta;
  /// The steps after the bias, in order.
  const struct zendnnl_post_op *post_ops;
  /// Their number.
  int64_t post_op_count;
  /// How closely they are computed.
  zendnnl_accuracy accuracy;
  /// s8 or u8, to have the floats of A quantised in each call.
  zendnnl_data_type quantize_a_to;
  /// Whether that finds its own scales: by default one for each row, or as the shape of A's scales says. If those
  /// have data, they receive the scales, which are rounded to their type before they are used. So do the zero
  /// points of u8, if they have data.
  bool is_dynamic;
  /// What the numbers of A stand for, or NULL.
  const struct zendnnl_quantization *a_quantization;
  /// Likewise.
  const struct zendnnl_quantization *b_quantization;
  /// Likewise: a result is divided by its scale after the post-ops.
  const struct zendnnl_quantization *c_quantization;
  /// The values of K in a group, for the tables of A and of b, those of a dynamic quantisation included. G is then
  /// K / group_size, rounded up, and the last group may be short. With 0, the groups divide K evenly.
  int64_t group_size;
} zendnnl_matmul_desc;

/// How a row of 2d values becomes one of d: half of them gate the other half.
typedef int32_t zendnnl_gated_activation;
/// The row stays as it is.
#define ZENDNNL_GATE_NONE 0
/// silu(gate) * up, where the gates are the first d values.
#define ZENDNNL_GATE_SILU 1
/// gelu_erf(gate) * up, likewise.
#define ZENDNNL_GATE_GELU 2
/// (1 + up) * gate * sigmoid(1.702 * gate), where the gates are at the even places, the gate is held to at most 7, and up
/// within 7 of zero.
#define ZENDNNL_GATE_SWIGLU_OAI 3

/// Products, and the stages of a mixture of experts that follow them. All is checked before anything is computed.
typedef struct zendnnl_group_matmul_desc {
  /// Of this struct.
  size_t size;
  /// One for each expert.
  const struct zendnnl_matmul_desc *products;
  /// Their number.
  int64_t count;
  /// Whether they run in order, so that one's A may be an earlier one's C. Then there is no activation or down
  /// projection. Otherwise their work is shared among the threads all at once.
  bool is_chain;
  /// It halves the width of each result, and so of each C.
  zendnnl_gated_activation activation;
  /// NULL, or a down projection for each product. Its C may be the memory of the product's A. If it has no A, and
  /// the product no C, what passes between them is the library's. Otherwise all have both.
  const struct zendnnl_matmul_desc *down_projections;
  /// Absent, or floats with a row for each token: the weighted sum of its top_k rows, which are of the same type.
  struct zendnnl_tensor mixture;
  /// The rows in each sum.
  int64_t top_k;
  /// Those of one token after another. They are read last, so they may point into the outputs.
  const void *const *rows;
  /// The weight of each row. NULL means ones.
  const float *row_weights;
} zendnnl_group_matmul_desc;

/// post_ops(input * filter + bias): a cross-correlation with zero padding. Pairs are down the image and then across it.
typedef struct zendnnl_conv_desc {
  /// Of this struct.
  size_t size;
  /// Floats, s8 or u8, with the axes [batch, height, width, channels] and the channels side by side.
  struct zendnnl_tensor input;
  /// Floats for floats, or else s8 or u8, with the axes [height, width, input channels of a group, output channels], or
  /// [groups, height, width, input channels of a group, output channels of a group].
  struct zendnnl_tensor filter;
  /// With the axes of the input, of floats or of s32, s8 or u8. Each side is (padded side - dilated window) / stride + 1.
  struct zendnnl_tensor output;
  /// Absent, or a value for each output channel.
  struct zendnnl_tensor bias;
  /// The groups that the channels are cut into. Zero means 1.
  int64_t groups;
  /// In the place of the filter and its groups.
  const struct zendnnl_filter *packed_filter;
  /// ZENDNNL_STORAGE_PLAIN or ZENDNNL_STORAGE_CONSTANT, which give the same result.
  zendnnl_storage filter_storage;
  /// Not read: every call sees the bytes that the filter holds then.
  uint64_t filter_version;
  /// Two zeros mean ones.
  int64_t strides[2];
  /// Likewise.
  int64_t dilation[2];
  /// Above, below, left and right.
  int64_t padding[4];
  /// The steps after the bias. They see the output as a matrix with a row for each pixel.
  const struct zendnnl_post_op *post_ops;
  /// Their number.
  int64_t post_op_count;
  /// How closely they are computed.
  zendnnl_accuracy accuracy;
  /// What the integers of the input stand for, or NULL: one scale, and one zero point, which the padding holds.
  const struct zendnnl_quantization *input_quantization;
  /// Likewise, with one of each or one for each output channel. A packed filter has its own.
  const struct zendnnl_quantization *filter_quantization;
  /// Likewise: a result is divided by its scale after the post-ops.
  const struct zendnnl_quantization *output_quantization;
} zendnnl_conv_desc;

/// What becomes of the values in a window.
typedef int32_t zendnnl_pooling;
/// The greatest.
#define ZENDNNL_POOLING_MAX 0
/// The mean of those inside the image.
#define ZENDNNL_POOLING_AVERAGE 1
/// The mean of the whole window, in which padding counts as zeros.
#define ZENDNNL_POOLING_AVERAGE_WITH_PADDING 2

/// A pooling of images that are as those of a convolution.
typedef struct zendnnl_pool_desc {
  /// Of this struct.
  size_t size;
  /// The images.
  struct zendnnl_tensor input;
  /// Each side is (padded side - window) / stride + 1.
  struct zendnnl_tensor output;
  /// What is computed.
  zendnnl_pooling pooling;
  /// Its height and width.
  int64_t window[2];
  /// Two zeros mean the window's size.
  int64_t strides[2];
  /// Above, below, left and right.
  int64_t padding[4];
} zendnnl_pool_desc;

/// A part of the log, with a level of its own.
typedef int32_t zendnnl_log_module;
/// Settings.
#define ZENDNNL_LOG_COMMON 0
/// Calls and their errors.
#define ZENDNNL_LOG_API 1
/// For a program's own tests.
#define ZENDNNL_LOG_TEST 2
/// The time of each call, if the profiler is on.
#define ZENDNNL_LOG_PROFILE 3
/// For a program's own debugging.
#define ZENDNNL_LOG_DEBUG 4

/// How much a line matters.
typedef int32_t zendnnl_log_level;
/// A call failed.
#define ZENDNNL_LOG_ERROR 1
/// Something is not as it was asked for. This is the default level.
#define ZENDNNL_LOG_WARNING 2
/// A line for each call.
#define ZENDNNL_LOG_INFO 3
/// All that there is.
#define ZENDNNL_LOG_VERBOSE 4

/// All that is fixed when a kernel is made.
typedef struct zendnnl_ukernel_desc {
  /// Of this struct.
  size_t size;
  /// The rows of each A.
  int64_t m;
  /// Its columns.
  int64_t k;
  /// The columns of each B.
  int64_t n;
  /// The products that a call adds up. Zero means 1.
  int64_t batch_size;
  /// The leading dimension of A. Zero means dense.
  int64_t a_stride;
  /// Likewise.
  int64_t c_stride;
  /// Likewise.
  int64_t d_stride;
  /// Floats, for sums in f32; or s8 or u8, for exact sums in s32. C has the type of the sums.
  zendnnl_data_type a_type;
  /// Floats; or s8, u8, s4 or u4.
  zendnnl_data_type b_type;
  /// f32, bf16, f16, s32, s8 or u8.
  zendnnl_data_type d_type;
  /// Whether the sums start from C.
  bool adds_c;
  /// Their tensors are not used: those come with each call.
  const struct zendnnl_post_op *post_ops;
  /// Their number.
  int64_t post_op_count;
  /// How closely they are computed.
  zendnnl_accuracy accuracy;
  /// Whether A has a scale.
  bool has_a_scale;
  /// The scales of B: 0, 1 or n.
  int64_t b_scale_count;
  /// Whether D has a scale.
  bool has_d_scale;
} zendnnl_ukernel_desc;

/// Where one product's operands start.
typedef struct zendnnl_ukernel_offsets {
  /// Within A, in elements.
  size_t a;
  /// Within the packed B, in bytes.
  size_t b;
} zendnnl_ukernel_offsets;

/// The memory of one call, each with its size in bytes.
typedef struct zendnnl_ukernel_args {
  /// Of this struct.
  size_t size;
  /// It holds every A.
  const void *a;
  /// Its size.
  size_t a_bytes;
  /// It holds every packed B.
  const void *b;
  /// Its size.
  size_t b_bytes;
  /// A pair for each product of the batch.
  const struct zendnnl_ukernel_offsets *offsets;
  /// Their number.
  int64_t offset_count;
  /// The sums to start from, or NULL. Without a D, the bare sums go here.
  void *c;
  /// Its size.
  size_t c_bytes;
  /// Where the finished results go, or NULL.
  void *d;
  /// Its size.
  size_t d_bytes;
  /// Of the kernel's scratch size, at any alignment.
  void *scratch;
  /// Its size.
  size_t scratch_bytes;
} zendnnl_ukernel_args;

/// Some memory, or for an input one of the two kinds of handle.
typedef struct zendnnl_argument {
  /// The first byte. That of an output is written through this pointer.
  const void *data;
  /// Their number.
  size_t bytes;
  /// In the place of memory.
  const struct zendnnl_weights *weights;
  /// Likewise.
  const struct zendnnl_filter *filter;
} zendnnl_argument;

/// Where the operands of a plan's steps lie. Each lies wholly within one of these.
typedef struct zendnnl_plan_desc {
  /// Of this struct.
  size_t size;
  /// What is only read. Weights count, packed or not, so one plan can serve many layers.
  const struct zendnnl_argument *inputs;
  /// Their number.
  int64_t input_count;
  /// What is written, and may be read too, as a KV cache is.
  const struct zendnnl_argument *outputs;
  /// Their number.
  int64_t output_count;
  /// What only passes results from one step to another. The plan has its own in their place, so a run ignores these.
  const struct zendnnl_argument *buffers;
  /// Their number.
  int64_t buffer_count;
} zendnnl_plan_desc;

/// output = value / scale + zero_point, where the value is what the source stands for. The sides of a table may be
/// any divisors of the matrix's, unless a group size is stated.
typedef struct zendnnl_reorder_desc {
  /// Of this struct.
  size_t size;
  /// A matrix of any type. Floats and integers of whole bytes, other than FP8, may have any strides.
  struct zendnnl_tensor source;
  /// One of the same shape with dense rows, of any type but GGML's and FP8.
  struct zendnnl_tensor output;
  /// What the source's numbers stand for, or NULL.
  const struct zendnnl_quantization *source_quantization;
  /// Likewise.
  const struct zendnnl_quantization *output_quantization;
  /// The elements in a group, so that the last may be short. Along each side a table then has one entry, one for
  /// each element, or one for each group. With 0, the groups divide each side evenly.
  int64_t group_size;
} zendnnl_reorder_desc;

/// Quantises floats with scales that are computed from them: symmetric for s8 and s4, and with zero points for u8 and u4.
typedef struct zendnnl_dynamic_quantize_desc {
  /// Of this struct.
  size_t size;
  /// A matrix of floats.
  struct zendnnl_tensor source;
  /// One of the same shape with dense rows. If its data is NULL, only the scales and zero points are computed.
  struct zendnnl_tensor output;
  /// They are written. Their shape says which elements share one.
  struct zendnnl_tensor scales;
  /// Likewise, in s32, for an unsigned output.
  struct zendnnl_tensor zero_points;
  /// As in zendnnl_reorder_desc.
  int64_t group_size;
} zendnnl_dynamic_quantize_desc;

/// Each token's weighted sum of its experts. The call gathers and scatters the tokens, and a token gets the same bits
/// whatever other tokens share it, unless a dynamic scale is for a whole tensor.
///
/// A stack is a product whose B is a batch, with a matrix for each expert. Any bias is such a batch too, or one row for them
/// all. Ids count through one stack after another. No product has a C, or receives dynamic scales.
typedef struct zendnnl_routed_experts_desc {
  /// Of this struct.
  size_t size;
  /// The number of stacks: one with all the experts, say, or one for each.
  int64_t count;
  /// The up projection of each. Its A has a row for each token.
  const struct zendnnl_matmul_desc *up_projections;
  /// NULL, or one like that which gives the gates. Otherwise an activation halves the up projection.
  const struct zendnnl_matmul_desc *gate_projections;
  /// NULL, or the down projection of each, which has no A.
  const struct zendnnl_matmul_desc *down_projections;
  /// What joins each gate to its value.
  zendnnl_gated_activation activation;
  /// Floats, with a row for each token.
  struct zendnnl_tensor output;
  /// s32, with a row of experts for each token. Absent if there are logits.
  struct zendnnl_tensor ids;
  /// Floats of the same shape.
  struct zendnnl_tensor weights;
  /// Absent, or s32: the place of each id among the experts here, or -1 for one that is elsewhere and adds nothing.
  struct zendnnl_tensor expert_map;
  /// Absent, or floats with a row for each token and a column for each id. The scores are their softmax, and the highest
  /// of those are the weights. Of equal scores, the lower id wins. The remaining fields apply only to this.
  struct zendnnl_tensor logits;
  /// The experts of each token.
  int64_t top_k;
  /// Whether each score is the sigmoid of its logit instead.
  bool is_sigmoid;
  /// Whether a token's weights are divided by their sum.
  bool normalizes;
  /// What the weights are multiplied by, last of all. NULL means 1.
  const float *scale;
  /// Absent, or a float for each id, which is added to its score while choosing but not to its weight.
  struct zendnnl_tensor selection_bias;
  /// Zero, or the equal runs that the ids are cut into. A run counts as its highest score or, with a selection bias, as the
  /// sum of its two highest.
  int64_t groups;
  /// Experts are chosen only within so many of the best runs.
  int64_t kept_groups;
} zendnnl_routed_experts_desc;

/// A function of the elements in the same place of some operands, which are broadcast by NumPy's rule. Each is f32,
/// bf16, f16, s8 or u8, and may be the output.
typedef struct zendnnl_elementwise_desc {
  /// Of this struct.
  size_t size;
  /// What is computed. Zero copies x.
  zendnnl_algorithm algorithm;
  /// With oneDNN's meaning for that function.
  float alpha;
  /// Likewise.
  float beta;
  /// How closely it is computed.
  zendnnl_accuracy accuracy;
  /// The first operand.
  struct zendnnl_tensor x;
  /// The second of a binary function.
  struct zendnnl_tensor y;
  /// For a select, which takes x where this is not zero and y elsewhere.
  struct zendnnl_tensor condition;
  /// The results.
  struct zendnnl_tensor output;
} zendnnl_elementwise_desc;

/// exp(x) / sum(exp(x)) along one axis of floats.
typedef struct zendnnl_softmax_desc {
  /// Of this struct.
  size_t size;
  /// The scores.
  struct zendnnl_tensor input;
  /// Of the same shape. It may be the input.
  struct zendnnl_tensor output;
  /// Zero is the first. A negative one counts from the end, so -1 is the usual one.
  int32_t axis;
  /// Whether the result is the logarithm.
  bool is_log;
  /// Whether the scores are negated first.
  bool is_softmin;
  /// How closely the exponentials are computed.
  zendnnl_accuracy accuracy;
} zendnnl_softmax_desc;

/// scale * (x - mean) / sqrt(variance + epsilon) + shift, along the last axis of floats.
typedef struct zendnnl_norm_desc {
  /// Of this struct.
  size_t size;
  /// The rows.
  struct zendnnl_tensor input;
  /// Of the same shape. It may be the input.
  struct zendnnl_tensor output;
  /// Whether it is an RMS norm, which takes the mean as zero.
  bool is_rms;
  /// Above zero.
  float epsilon;
  /// Absent, or a value for each element of a row.
  struct zendnnl_tensor scale;
  /// Likewise.
  struct zendnnl_tensor shift;
  /// If present, the input is added to it, and the norm is of that sum as it is stored.
  struct zendnnl_tensor residual;
} zendnnl_norm_desc;

/// The same formula, with given statistics for each channel.
typedef struct zendnnl_batch_norm_desc {
  /// Of this struct.
  size_t size;
  /// The values.
  struct zendnnl_tensor input;
  /// Of the same shape. It may be the input.
  struct zendnnl_tensor output;
  /// That of the channels. A negative one counts from the end.
  int32_t axis;
  /// Above zero.
  float epsilon;
  /// A value for each channel.
  struct zendnnl_tensor mean;
  /// Likewise.
  struct zendnnl_tensor variance;
  /// Likewise, or absent.
  struct zendnnl_tensor scale;
  /// Likewise, or absent.
  struct zendnnl_tensor shift;
} zendnnl_batch_norm_desc;

/// Two tensors of floats with one shape. NaN or an infinity in either is an error.
typedef struct zendnnl_compare_desc {
  /// Of this struct.
  size_t size;
  /// The right values.
  struct zendnnl_tensor expected;
  /// The ones under test.
  struct zendnnl_tensor actual;
  /// The greatest deviation that is a match.
  float tolerance;
  /// Absent, or a place for each deviation.
  struct zendnnl_tensor deviations;
} zendnnl_compare_desc;

/// How far two tensors are apart. The deviation of an element is |expected - actual|.
typedef struct zendnnl_comparison {
  /// The share of the deviations that are within the tolerance, from 0 to 100.
  double match_percent;
  /// The greatest deviation.
  double max_deviation;
  /// The mean one.
  double mean_deviation;
  /// The least one.
  double min_deviation;
  /// The mean of deviation / |expected|, in which an element with |expected| up to 1e-8 counts as zero.
  double relative_error;
  /// Zeros, as room for later releases.
  double reserved[3];
} zendnnl_comparison;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/// Computes an attention.
zendnnl_status zendnnl_attention(const struct zendnnl_call *call, const struct zendnnl_attention_desc *desc);

/// Appends to a KV cache.
zendnnl_status zendnnl_append(const struct zendnnl_call *call, const struct zendnnl_append_desc *desc);

/// Computes a rotary embedding.
zendnnl_status zendnnl_rotary(const struct zendnnl_call *call, const struct zendnnl_rotary_desc *desc);

/// Packs a layer, as zendnnl_weights_create does other weights. They become u4 or u8 with u8 zero points, or s4 or s8
/// without them if each is the middle of the range. That is the form that zendnnl_weights_unpack gives.
zendnnl_status zendnnl_checkpoint_pack(const struct zendnnl_call *call,
                                       const struct zendnnl_checkpoint_desc *desc,
                                       struct zendnnl_weights **weights);

/// Writes the weights of a layer as N x K floats.
zendnnl_status zendnnl_checkpoint_dequantize(const struct zendnnl_call *call,
                                             const struct zendnnl_checkpoint_desc *desc,
                                             const struct zendnnl_tensor *output);

/// Makes a context. Its threads start with the first call that is large enough to need them.
zendnnl_status zendnnl_context_create(const struct zendnnl_context_desc *desc,
                                      struct zendnnl_context **context);

/// Ends a context's threads and frees it.
void zendnnl_context_destroy(struct zendnnl_context *context);

/// The name of the instruction set that a context uses, or with NULL the shared one.
const char *zendnnl_context_isa(const struct zendnnl_context *context);

/// Likewise, the most threads that a call uses, counting the caller.
int32_t zendnnl_context_threads(const struct zendnnl_context *context);

/// Computes `count` look-ups, with all their bags shared among the threads.
zendnnl_status zendnnl_embedding(const struct zendnnl_call *call,
                                 const struct zendnnl_embedding_desc *descs,
                                 int64_t count);

/// Computes a group.
zendnnl_status zendnnl_group_matmul(const struct zendnnl_call *call,
                                    const struct zendnnl_group_matmul_desc *desc);

/// Computes a product and then a gated activation of each row. Its C is floats with half as many columns as its B.
zendnnl_status zendnnl_gated_matmul(const struct zendnnl_call *call,
                                    const struct zendnnl_matmul_desc *desc,
                                    zendnnl_gated_activation activation);

/// Packs a filter, for contexts with the instruction set of this call's. Zero groups mean 1.
zendnnl_status zendnnl_filter_create(const struct zendnnl_call *call,
                                     const struct zendnnl_tensor *tensor,
                                     int64_t groups,
                                     struct zendnnl_filter **filter);

/// The same for a filter of s8 or u8, with a copy of its scales and zero points.
zendnnl_status zendnnl_filter_create_quantized(const struct zendnnl_call *call,
                                               const struct zendnnl_tensor *tensor,
                                               const struct zendnnl_quantization *quantization,
                                               int64_t groups,
                                               struct zendnnl_filter **filter);

/// Frees a packed filter.
void zendnnl_filter_destroy(struct zendnnl_filter *filter);

/// Computes a convolution.
zendnnl_status zendnnl_conv(const struct zendnnl_call *call, const struct zendnnl_conv_desc *desc);

/// Computes a pooling.
zendnnl_status zendnnl_pool(const struct zendnnl_call *call, const struct zendnnl_pool_desc *desc);

/// Whether the settings let such lines through.
bool zendnnl_is_logged(zendnnl_log_module module, zendnnl_log_level level);

/// Writes a line to standard error, if the settings let it through.
void zendnnl_log(zendnnl_log_module module, zendnnl_log_level level, const char *line);

/// Computes a product.
zendnnl_status zendnnl_matmul(const struct zendnnl_call *call, const struct zendnnl_matmul_desc *desc);

/// Makes a kernel for the instruction set of a context, or with NULL of the shared one.
zendnnl_status zendnnl_ukernel_create(const struct zendnnl_context *context,
                                      const struct zendnnl_ukernel_desc *desc,
                                      struct zendnnl_ukernel **kernel);

/// Frees a kernel.
void zendnnl_ukernel_destroy(struct zendnnl_ukernel *kernel);

/// The bytes of scratch memory that a call needs.
size_t zendnnl_ukernel_scratch_size(const struct zendnnl_ukernel *kernel);

/// The bytes of one packed B: a multiple of 64.
size_t zendnnl_ukernel_packed_size(const struct zendnnl_ukernel *kernel);

/// Packs a K x N matrix for this kernel, into memory apart from it. The layout is private, so do not store it.
zendnnl_status zendnnl_ukernel_pack(const struct zendnnl_ukernel *kernel,
                                    const struct zendnnl_tensor *b,
                                    void *packed,
                                    size_t bytes);

/// Runs a kernel. The parameters may be NULL if it declares none, and are not used without a D.
zendnnl_status zendnnl_ukernel_run(const struct zendnnl_ukernel *kernel,
                                   const struct zendnnl_ukernel_args *args,
                                   const struct zendnnl_ukernel_attr_params *params);

/// Makes parameters that supply nothing yet.
zendnnl_status zendnnl_ukernel_attr_params_create(struct zendnnl_ukernel_attr_params **params);

/// Frees parameters.
void zendnnl_ukernel_attr_params_destroy(struct zendnnl_ukernel_attr_params *params);

/// Supplies an operand for each binary post-op, and a condition and an operand for each select, in order. Each is
/// M x N, 1 x N, M x 1 or 1 x 1. Their elements are read in each run.
zendnnl_status zendnnl_ukernel_attr_params_set_post_op_args(struct zendnnl_ukernel_attr_params *params,
                                                            const struct zendnnl_tensor *args,
                                                            int64_t count);

/// Supplies the scale of A, which multiplies the finished sums.
zendnnl_status zendnnl_ukernel_attr_params_set_a_scale(struct zendnnl_ukernel_attr_params *params,
                                                       float scale);

/// Supplies a copy of the scales of B, which multiply the finished sums.
zendnnl_status zendnnl_ukernel_attr_params_set_b_scales(struct zendnnl_ukernel_attr_params *params,
                                                        const float *scales,
                                                        int64_t count);

/// Supplies the scale of D, which divides after the post-ops.
zendnnl_status zendnnl_ukernel_attr_params_set_d_scale(struct zendnnl_ukernel_attr_params *params,
                                                       float scale);

/// The bytes that `cols` columns like those of a piece take once they are packed. The piece is checked, but not read.
zendnnl_status zendnnl_packer_size(const struct zendnnl_call *call,
                                   const struct zendnnl_tensor *piece,
                                   const struct zendnnl_quantization *quantization,
                                   int64_t group_size,
                                   int64_t cols,
                                   size_t *bytes);

/// Packs the first piece of weights that have `cols` columns in all. Unless `memory` is NULL, they go there. It must
/// then be apart from every piece, and be left alone until the weights are destroyed.
zendnnl_status zendnnl_packer_create(const struct zendnnl_call *call,
                                     const struct zendnnl_tensor *piece,
                                     const struct zendnnl_quantization *quantization,
                                     int64_t group_size,
                                     int64_t cols,
                                     void *memory,
                                     size_t bytes,
                                     struct zendnnl_packer **packer);

/// Packs the next piece, on the threads of the call that made the packer. After an error, that is as it was before.
zendnnl_status zendnnl_packer_push(struct zendnnl_packer *packer,
                                   const struct zendnnl_tensor *piece,
                                   const struct zendnnl_quantization *quantization,
                                   int64_t group_size);

/// Frees a packer, whatever the outcome, and gives its weights if every column has been packed. With NULL as the place
/// for those, they are freed too.
zendnnl_status zendnnl_packer_finish(struct zendnnl_packer *packer,
                                     struct zendnnl_weights **weights);

/// Starts a recording, with the instruction set and the threads of a context, or with NULL of the shared one.
zendnnl_status zendnnl_recorder_create(const struct zendnnl_context *context,
                                       struct zendnnl_recorder **recorder);

/// The context to name in each call. The call is checked and computed as always, and becomes a step if it succeeds.
/// One that a plan cannot hold fails with ZENDNNL_UNSUPPORTED. The context lasts as long as the recorder.
const struct zendnnl_context *zendnnl_recorder_context(const struct zendnnl_recorder *recorder);

/// Frees a recorder, whatever the outcome, and gives its plan. With NULL as the place for that, none is made.
/// Free no operand of a step before this call, or another could come to have its address.
zendnnl_status zendnnl_recorder_finish(struct zendnnl_recorder *recorder,
                                       const struct zendnnl_plan_desc *desc,
                                       struct zendnnl_plan **plan);

/// Computes the steps in order. Each argument takes the place of the one that was recorded, and has its size, or if it is
/// packed its shape and types. Arguments overlap just as they did then, except that inputs may come to overlap each other.
/// A step that finds a bad index, slot or length, or no memory, ends the run with the earlier steps done.
zendnnl_status zendnnl_plan_run(const struct zendnnl_call *call,
                                const struct zendnnl_plan *plan,
                                const struct zendnnl_plan_desc *desc);

/// The memory that a plan keeps from its first run on. Buffers that are not in use together share it.
size_t zendnnl_plan_buffer_bytes(const struct zendnnl_plan *plan);

/// Frees a plan.
void zendnnl_plan_destroy(struct zendnnl_plan *plan);

/// Converts a matrix.
zendnnl_status zendnnl_reorder(const struct zendnnl_call *call, const struct zendnnl_reorder_desc *desc);

/// Quantises `count` matrices, with all their work shared among the threads.
zendnnl_status zendnnl_dynamic_quantize(const struct zendnnl_call *call,
                                        const struct zendnnl_dynamic_quantize_desc *descs,
                                        int64_t count);

/// Computes a whole layer of experts.
zendnnl_status zendnnl_routed_experts(const struct zendnnl_call *call,
                                      const struct zendnnl_routed_experts_desc *desc);

/// Computes an element-wise function.
zendnnl_status zendnnl_elementwise(const struct zendnnl_call *call,
                                   const struct zendnnl_elementwise_desc *desc);

/// Computes a softmax.
zendnnl_status zendnnl_softmax(const struct zendnnl_call *call, const struct zendnnl_softmax_desc *desc);

/// Computes a layer or RMS norm.
zendnnl_status zendnnl_norm(const struct zendnnl_call *call, const struct zendnnl_norm_desc *desc);

/// Computes a batch norm.
zendnnl_status zendnnl_batch_norm(const struct zendnnl_call *call,
                                  const struct zendnnl_batch_norm_desc *desc);

/// Compares two tensors.
zendnnl_status zendnnl_compare(const struct zendnnl_call *call,
                               const struct zendnnl_compare_desc *desc,
                               struct zendnnl_comparison *comparison);

/// Why this thread's last failed call failed, or "". The text stays until another of its calls fails.
const char *zendnnl_last_error(void);

/// Logs a message and makes it this thread's last error, for a layer above this API that refuses a call itself.
void zendnnl_set_last_error(const char *message);

/// The version of the library, such as "0.1.0".
const char *zendnnl_version(void);

/// Packs K x N weights, for contexts with the instruction set of this call's. The quantization may be NULL.
zendnnl_status zendnnl_weights_create(const struct zendnnl_call *call,
                                      const struct zendnnl_tensor *b,
                                      const struct zendnnl_quantization *quantization,
                                      struct zendnnl_weights **weights);

/// The same, with a group size as in zendnnl_matmul_desc. The handle keeps it.
zendnnl_status zendnnl_weights_create_grouped(const struct zendnnl_call *call,
                                              const struct zendnnl_tensor *b,
                                              const struct zendnnl_quantization *quantization,
                                              int64_t group_size,
                                              struct zendnnl_weights **weights);

/// Writes the very bits that were packed to K x N weights, and to any tables that are present. Each of those has its own
/// type, N columns, and a row for each group, or one if it had none. Either `b` or the quantization may be NULL.
zendnnl_status zendnnl_weights_unpack(const struct zendnnl_call *call,
                                      const struct zendnnl_weights *weights,
                                      const struct zendnnl_tensor *b,
                                      const struct zendnnl_quantization *quantization);

/// The memory that packed weights take.
size_t zendnnl_weights_size(const struct zendnnl_weights *weights);

/// Frees packed weights.
void zendnnl_weights_destroy(struct zendnnl_weights *weights);

/// The bytes that zendnnl_prepack needs for one matrix, whose data may be NULL: a multiple of 64, or for GGML's
/// blocks just their own size.
zendnnl_status zendnnl_prepack_size(const struct zendnnl_call *call,
                                    const struct zendnnl_tensor *b,
                                    size_t *bytes);

/// Packs K x N weights, without their scales, into the caller's memory, which may be theirs. It is read fastest from
/// a multiple of 64. It suits every context on this CPU. The layout is private and differs between CPUs and releases,
/// so do not store it. GGML's blocks keep their scales, and may be packed in pieces of a multiple of 64 columns,
/// each at its own offset.
zendnnl_status zendnnl_prepack(const struct zendnnl_call *call,
                               const struct zendnnl_tensor *b,
                               void *packed,
                               size_t bytes);

/// Turns what zendnnl_prepack made back into `b`, which has the shape and the type that it was made from.
zendnnl_status zendnnl_unpack(const struct zendnnl_call *call,
                              const void *packed,
                              size_t bytes,
                              const struct zendnnl_tensor *b);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

/// A dense matrix, stored row after row.
static inline zendnnl_tensor zendnnl_matrix(const void* data, zendnnl_data_type data_type, int64_t rows, int64_t cols) {
  const zendnnl_tensor matrix = {data, data_type, 2, {rows, cols}, {cols, 1}};
  return matrix;
}

/// A dense tensor of one axis.
static inline zendnnl_tensor zendnnl_vector(const void* data, zendnnl_data_type data_type, int64_t count) {
  const zendnnl_tensor vector = {data, data_type, 1, {count}, {1}};
  return vector;
}

/// The transpose of what zendnnl_matrix gave. Nothing is copied.
static inline zendnnl_tensor zendnnl_transposed(zendnnl_tensor matrix) {
  const zendnnl_tensor turned = {matrix.data, matrix.data_type, 2, {matrix.shape[1], matrix.shape[0]}, {matrix.strides[1], matrix.strides[0]}};
  return turned;
}

#endif  // ZENDNNL_H_
