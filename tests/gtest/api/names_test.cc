// ZenDNN's names, headers, enum values and defaults.

#include <type_traits>

#include "common/bfloat16.hpp"
#include "common/data_types.hpp"
#include "common/error_status.hpp"
#include "common/float16.hpp"
#include "common/hash_object.hpp"
#include "common/logging.hpp"
#include "common/profiler.hpp"
#include "common/zendnnl_exceptions.hpp"
#include "common/zendnnl_global.hpp"
#include "lowoha_operators/conv/lowoha_conv.hpp"
#include "lowoha_operators/conv/lowoha_conv_common.hpp"
#include "lowoha_operators/embedding_bag/lowoha_embag_common.hpp"
#include "lowoha_operators/embedding_bag/lowoha_embedding_bag.hpp"
#include "lowoha_operators/matmul/group_matmul/group_matmul_direct.hpp"
#include "lowoha_operators/matmul/lowoha_common.hpp"
#include "lowoha_operators/matmul/lowoha_matmul.hpp"
#include "lowoha_operators/matmul/lowoha_matmul_utils.hpp"
#include "lowoha_operators/matmul/routed_moe/routed_moe.hpp"
#include "lowoha_operators/normalization/lowoha_normalization.hpp"
#include "lowoha_operators/normalization/lowoha_normalization_common.hpp"
#include "lowoha_operators/pooling/lowoha_pooling.hpp"
#include "lowoha_operators/pooling/lowoha_pooling_common.hpp"
#include "lowoha_operators/reorder/lowoha_reorder.hpp"
#include "lowoha_operators/reorder/lowoha_reorder_common.hpp"
#include "lowoha_operators/reorder/prepack/lowoha_prepack.hpp"
#include "lowoha_operators/sdpa/lowoha_sdpa.hpp"
#include "lowoha_operators/sdpa/lowoha_sdpa_common.hpp"
#include "lowoha_operators/softmax/lowoha_softmax.hpp"
#include "lowoha_operators/softmax/lowoha_softmax_common.hpp"
#include "lowoha_operators/softmax/lowoha_softmax_utils.hpp"
#include "memory/memory_utils.hpp"
#include "memory/tensor.hpp"
#include "memory/tensor_options.hpp"
#include "memory/tensor_quant.hpp"
#include "memory/tensor_storage.hpp"
#include "operators/common/operator_config.hpp"
#include "operators/compare/compare_context.hpp"
#include "operators/compare/compare_operator.hpp"
#include "operators/embag/embag_config.hpp"
#include "operators/embag/embag_context.hpp"
#include "operators/embag/embag_operator.hpp"
#include "operators/matmul/matmul_config.hpp"
#include "operators/matmul/matmul_context.hpp"
#include "operators/matmul/matmul_operator.hpp"
#include "operators/reorder/reorder_context.hpp"
#include "operators/reorder/reorder_operator.hpp"
#include "operators/sdpa/sdpa_encoder_context.hpp"
#include "operators/sdpa/sdpa_encoder_operator.hpp"
#include "tests/gtest/api/support.h"
#include "zendnnl_version.hpp"

namespace zendnnl::test {
namespace {

using namespace lowoha;

// Whether the members have this base type, and count from `first` in steps of `step`.
template <typename Base, typename Enum>
constexpr bool Count(int first, std::initializer_list<Enum> members, int step = 1) {
  for (const Enum member : members) {
    if (static_cast<int>(member) != first) return false;
    first += step;
  }
  return std::is_same_v<std::underlying_type_t<Enum>, Base>;
}

TEST(Names, SharedEnumsHaveZenDnnsValues) {
  using T = Type;
  EXPECT_TRUE(Count<uint8_t>(0, {T::none, T::f32, T::f16, T::bf16, T::s32, T::s64, T::s16, T::s8, T::s4,
                                 T::u32, T::u16, T::u8, T::u4}));
  using S = status_t;
  EXPECT_TRUE(Count<int32_t>(1,
                             {S::success,
                              S::failure,
                              S::unimplemented,
                              S::bad_object,
                              S::op_bad_context,
                              S::op_bad_io,
                              S::op_bad_forced_kernel,
                              S::utils_bad_module_name,
                              S::utils_bad_dynamic_module,
                              S::memory_bad_size,
                              S::memory_bad_aligned_size,
                              S::memory_bad_order,
                              S::memory_bad_stride,
                              S::memory_bad_base,
                              S::memory_bad_index,
                              S::memory_bad_storage,
                              S::config_bad_json_file,
                              S::memory_bad_meta,
                              S::memory_bad_quant,
                              S::lru_node_not_found,
                              S::lru_node_exists,
                              S::bad_hash_object,
                              S::isa_unsupported},
                             -1));
  using P = post_op_type_t;
  EXPECT_TRUE(
      Count<int>(0, {P::none,  P::elu,  P::relu,    P::leaky_relu, P::gelu_tanh,  P::gelu_erf, P::sigmoid,
                     P::swish, P::tanh, P::softmax, P::pooling,    P::square,     P::abs,      P::sqrt,
                     P::exp,   P::log,  P::clip,    P::binary_add, P::binary_mul, P::mish}));
  using M = ::matmul_algo_t;
  EXPECT_TRUE(
      Count<int32_t>(-1, {M::none, M::dynamic_dispatch, M::aocl_dlp_blocked, M::onednn_blocked,
                          M::libxsmm_blocked, M::aocl_dlp, M::onednn, M::libxsmm, M::batched_sgemm,
                          M::auto_tuner, M::reference, M::native_gemm, M::native_brgemm, M::algo_count}));
  using E = embag::embag_algo_t;
  EXPECT_TRUE(Count<uint8_t>(0, {E::none, E::sum, E::mean, E::max}));
  using K = embag::embag_kernel_t;
  EXPECT_TRUE(Count<int32_t>(-1, {K::none, K::dynamic_dispatch, K::native, K::fbgemm, K::reference,
                                  K::auto_tuner, K::kernel_count}));
  using H = embag::eb_thread_algo_t;
  EXPECT_TRUE(Count<int32_t>(-1, {H::none, H::dynamic_dispatch, H::table_threaded, H::batch_threaded,
                                  H::ccd_threaded, H::hybrid_threaded, H::auto_tuner, H::thread_algo_count}));
  EXPECT_TRUE(Count<uint8_t>(0, {quant_type_t::none, quant_type_t::uniform, quant_type_t::nonuniform}));
  EXPECT_TRUE(
      Count<uint8_t>(0, {quant_subtype_t::none, quant_subtype_t::symmetric, quant_subtype_t::asymmetric}));
  using G = quant_granularity_t;
  EXPECT_TRUE(Count<uint8_t>(0, {G::none, G::tensor, G::channel, G::group}));

  using L = tensor_layout_t;
  int flag = 0;
  for (const L layout : {L::contiguous, L::aligned, L::broadcast, L::transpose, L::quantized, L::blocked,
                         L::blocked_aocl, L::blocked_onednn, L::blocked_libxsmm, L::oblique}) {
    EXPECT_TRUE(Count<uint16_t>(flag, {layout})) << flag;
    flag = std::max(1, 2 * flag);
  }
}

TEST(Names, LocalEnumsHaveZenDnnsValues) {
  using G = matmul::grp_matmul_gated_act_t;
  EXPECT_TRUE(Count<int>(0, {G::none, G::silu_and_mul, G::gelu_and_mul, G::swiglu_oai_mul}));
  using R = reorder::reorder_algo_t;
  EXPECT_TRUE(Count<int>(-1, {R::none, R::DT, R::native, R::reference, R::algo_count}));
  using M = sdpa::mask_type_t;
  EXPECT_TRUE(Count<int>(0, {M::none, M::causal, M::custom}));
  using K = sdpa::sdpa_kernel_t;
  EXPECT_TRUE(Count<int32_t>(-1, {K::none, K::flash, K::bmm, K::reference}));
  using N = normalization::norm_type_t;
  EXPECT_TRUE(Count<int>(-1, {N::NONE, N::LAYER_NORM, N::BATCH_NORM, N::RMS_NORM, N::FUSED_ADD_RMS_NORM}));
  using A = normalization::norm_algo_t;
  EXPECT_TRUE(Count<int>(-1, {A::none, A::dynamic_dispatch, A::reference}));
  using S = softmax::softmax_algo_t;
  EXPECT_TRUE(Count<int>(-1, {S::none, S::dynamic_dispatch, S::onednn, S::reference}));
  using P = pooling::pooling_algo_t;
  EXPECT_TRUE(Count<int>(-1, {P::none, P::dynamic_dispatch, P::onednn, P::reference}));
  using V = pooling::avg_pooling_mode_t;
  EXPECT_TRUE(Count<int>(0, {V::include_padding, V::exclude_padding}));
  using C = conv::conv_algo_t;
  EXPECT_TRUE(Count<int>(-1, {C::none, C::dynamic_dispatch, C::aocl_dlp_blocked, C::onednn_blocked}));
  EXPECT_TRUE(Count<int>(4, {C::aocl_dlp, C::onednn}) && Count<int>(8, {C::auto_tuner, C::reference}));
}

template <typename First, typename... Rest>
constexpr bool kAreSame = (std::is_same_v<First, Rest> && ...);

TEST(Names, ResolveInEveryNamespace) {
  EXPECT_TRUE((kAreSame<status_t, common::status_t, memory::status_t, ops::status_t, lowoha::status_t,
                        matmul::status_t, reorder::status_t, embag::status_t, sdpa::status_t,
                        normalization::status_t, softmax::status_t, conv::status_t, pooling::status_t>));
  EXPECT_TRUE((kAreSame<Type, error_handling::data_type_t, memory::data_type_t, ops::data_type_t,
                        matmul::data_type_t>));
  EXPECT_TRUE((kAreSame<::matmul_algo_t, ops::matmul_algo_t, matmul::matmul_algo_t>));
  EXPECT_EQ(ZENDNNL_VERSION_MAJOR * 100 + ZENDNNL_VERSION_MINOR * 10 + ZENDNNL_VERSION_PATCH, 601);
}

TEST(Names, StructsHaveZenDnnsDefaults) {
  const matmul::matmul_params product;
  EXPECT_TRUE(product.mem_format_a == 'n' && product.mem_format_b == 'n' && product.weight_cache_type == 2);
  EXPECT_TRUE(product.lowoha_algo == matmul_algo_t::none && product.dtypes.compute == Type::none);
  EXPECT_EQ(matmul::matmul_post_op().leading_dim, -1);
  const matmul::matmul_batch_params_t batch;
  EXPECT_TRUE(batch.Batch_A == 1 && batch.Batch_B == 1);
  EXPECT_EQ(batch.batch_stride_src & batch.batch_stride_wei & batch.batch_stride_dst, SIZE_MAX);

  const matmul::group_matmul_projection_params projection;
  EXPECT_TRUE(projection.trans_weight && projection.weight_is_const && projection.alpha == 1 &&
              projection.beta == 0);
  EXPECT_EQ(projection.wei_buffer_capacity_bytes + product.wei_buffer_capacity_bytes +
                matmul::grp_matmul_fused_moe_params().down_wei_buffer_capacity_bytes,
            0u);
  const matmul::group_matmul_routing_params routing;
  EXPECT_TRUE(routing.reduce_output && !routing.skip_weighted && !routing.expert_map);

  EXPECT_EQ(reorder::reorder_params_t().algo, reorder::reorder_algo_t::DT);
  EXPECT_EQ(reorder::group_dynamic_quant_params_t().scale_dtype, Type::f32);

  const embag::embag_params_t bag;
  EXPECT_TRUE(bag.algo == embag_algo_t::sum && bag.padding_idx == -1 && bag.fp16_scale_bias &&
              bag.kernel == embag::embag_kernel_t::none);
  EXPECT_TRUE(bag.dtypes.indices == Type::s64 && bag.dtypes.offsets == Type::s64 &&
              bag.dtypes.scale == Type::f32 && bag.dtypes.bias == Type::f32);

  const sdpa::sdpa_params attention;
  EXPECT_EQ(attention.batch * attention.num_heads * attention.q_stride_d * attention.k_stride_d *
                attention.v_stride_d * attention.o_stride_d,
            1);
  EXPECT_TRUE(attention.kv_num_heads == 0 && !attention.sliding_window && attention.sliding_window_size == 0);
  EXPECT_TRUE(!attention.is_qk_quant && !attention.is_pv_quant &&
              attention.kernel == sdpa::sdpa_kernel_t::none);
  EXPECT_EQ((sdpa::sdpa_params{2, 8, 128}.seq_len), 128);

  const normalization::norm_params norm;
  EXPECT_TRUE(norm.epsilon == 1e-5f && !norm.use_scale && !norm.use_shift && norm.gamma_dt == Type::f32 &&
              norm.beta_dt == Type::f32);

  const softmax::softmax_params scores;
  EXPECT_TRUE(scores.batch == 1 && scores.axis == -1 && std::size(scores.shape) == 5 &&
              softmax::SOFTMAX_MAX_NDIMS == 5);

  const conv::conv_params filter;
  EXPECT_EQ(filter.stride_h * filter.stride_w * filter.dilation_h * filter.dilation_w *
                filter.depthwise.groups * filter.depthwise.depth_multiplier,
            1u);
  EXPECT_STREQ(filter.data_format, "NHWC");

  const pooling::pool_params pool;
  EXPECT_TRUE(pool.is_max_pooling && pool.avg_mode == pooling::avg_pooling_mode_t::exclude_padding &&
              pool.stride_h == 1);
}

}  // namespace
}  // namespace zendnnl::test
