/// @file
/// Several products in one call, and the mixture of experts, in the direct API.

#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "group_matmul/group_matmul_direct.hpp"
#include "product.hpp"

namespace zendnnl::detail {

/// Products whose descriptions lie side by side.
class products_t {
 public:
  status_t add(const operands_t& operands, const lowoha::matmul::matmul_params& params) {
    const status_t status = products_.emplace_back().describe(operands, params);
    descs.push_back(products_.back().desc);
    return status;
  }

  std::vector<zendnnl_matmul_desc> descs;

 private:
  std::deque<product_t> products_;
};

/// Adds the down projection that follows product `i`, whose result has `width` columns.
inline status_t add_down(products_t& downs, size_t i, const operands_t& up, int width,
                         const lowoha::matmul::matmul_params& params,
                         const lowoha::matmul::grp_matmul_fused_moe_params& moe, bool has_outputs) {
  if (!has_outputs && (up.lda < moe.N_down[i] || params.dtypes.src != params.dtypes.dst)) {
    return invalid("dst_down", "buffers, as the results do not fit the sources", "none");
  }
  if (!moe.bias_down.empty() && moe.bias_down[i] && moe.bias_dt_down == data_type_t::none)
    return invalid("bias_dt_down", "a type, as there is a bias", "none");
  lowoha::matmul::matmul_params down;
  down.dtypes = {params.dtypes.dst, params.dtypes.wei, params.dtypes.dst, moe.bias_dt_down,
                 params.dtypes.compute};
  down.mem_format_b = params.mem_format_b;
  down.packing = params.packing;
  down.group_size = params.group_size;
  if (!moe.down_scale.empty())
    down.quant_params.wei_scale = {moe.down_scale[i].buff, moe.down_scale[i].dt, moe.down_scale[i].dims};
  if (!moe.down_zp.empty())
    down.quant_params.wei_zp = {moe.down_zp[i].buff, moe.down_zp[i].dt, moe.down_zp[i].dims};
  // Only dynamic scales can suit another source. They keep their granularity.
  if ((down.dynamic_quant = params.dynamic_quant)) {
    const int64_t count = count_of(view(nullptr, data_type_t::none, params.quant_params.src_scale.dims));
    const int64_t size = count > up.m ? up.k / (count / up.m) : 0;
    const int64_t groups = size <= 0               ? 1
                           : params.group_size > 0 ? groups_in(width, params.group_size)
                                                   : width / size;
    down.quant_params.src_scale = {nullptr, data_type_t::f32, {count == 1 ? 1 : up.m, groups}};
  }
  void* const output = has_outputs ? moe.dst_down[i] : const_cast<void*>(up.src);
  return downs.add({up.layout,
                    false,
                    up.trans_b,
                    up.m,
                    moe.N_down[i],
                    width,
                    1,
                    up.dst,
                    up.ldc,
                    moe.down_weight[i],
                    moe.ldb_down[i],
                    moe.bias_down.empty() ? nullptr : moe.bias_down[i],
                    0,
                    output,
                    has_outputs ? moe.ldc_down[i] : up.lda,
                    up.is_weights_const,
                    {}},
                   down);
}

}  // namespace zendnnl::detail

namespace zendnnl::lowoha::matmul {

/// Independent products, or with one source and several products a chain. The optional stages follow in the
/// order: gated activation, down projection, weighted sum.
inline status_t group_matmul_direct(const std::vector<char>& layout, const std::vector<bool>& transA,
                                    const std::vector<bool>& transB, const std::vector<int>& M,
                                    const std::vector<int>& N, const std::vector<int>& K,
                                    const std::vector<float>& alpha, const std::vector<const void*>& src,
                                    const std::vector<int>& lda, const std::vector<const void*>& weight,
                                    const std::vector<int>& ldb, const std::vector<const void*>& bias,
                                    const std::vector<float>& beta, const std::vector<void*>& dst,
                                    const std::vector<int>& ldc, const std::vector<bool>& is_weights_const,
                                    const std::vector<matmul_params>& params,
                                    const group_matmul_moe_postop_params* moe_postop = nullptr,
                                    const grp_matmul_gated_act_params* gated_act = nullptr,
                                    const grp_matmul_fused_moe_params* fused_moe = nullptr) {
  if (params.empty())
    return M.empty() ? status_t::success : detail::invalid("params", detail::join(M.size(), " entries"), 0);
  const bool is_subset = params[0].active_matmul > 0;
  const size_t count = is_subset ? params[0].active_matmul : M.size();
  const bool is_chain = src.size() == 1 && count > 1;
  const auto has_any = [&](const std::vector<void*>& buffers) {
    return std::any_of(buffers.begin(),
                       buffers.begin() + static_cast<ptrdiff_t>(std::min(count, buffers.size())),
                       [](void* buffer) { return buffer != nullptr; });
  };
  const bool has_dst = !fused_moe || has_any(dst), has_dst_down = fused_moe && has_any(fused_moe->dst_down);

  if (!detail::have_length(count, is_subset,
                           {{"layout", layout.size()},
                            {"transA", transA.size()},
                            {"transB", transB.size()},
                            {"M", M.size()},
                            {"N", N.size()},
                            {"K", K.size()},
                            {"alpha", alpha.size()},
                            {"src", is_chain ? count : src.size()},
                            {"lda", is_chain && lda.size() == 1 ? count : lda.size()},
                            {"weight", weight.size()},
                            {"ldb", ldb.size()},
                            {"bias", bias.size()},
                            {"beta", beta.size()},
                            {"dst", dst.size(), !has_dst},
                            {"ldc", ldc.size(), !has_dst},
                            {"is_weights_const", is_weights_const.size()},
                            {"params", params.size()}})) {
    return status_t::failure;
  }
  if (fused_moe && !detail::have_length(count, is_subset,
                                        {{"down_weight", fused_moe->down_weight.size()},
                                         {"N_down", fused_moe->N_down.size()},
                                         {"ldb_down", fused_moe->ldb_down.size()},
                                         {"bias_down", fused_moe->bias_down.size(), true},
                                         {"down_scale", fused_moe->down_scale.size(), true},
                                         {"down_zp", fused_moe->down_zp.size(), true},
                                         {"dst_down", fused_moe->dst_down.size(), !has_dst_down},
                                         {"ldc_down", fused_moe->ldc_down.size(), !has_dst_down}})) {
    return status_t::failure;
  }
  const auto activation = static_cast<int>(gated_act ? gated_act->act : grp_matmul_gated_act_t::none);
  if (is_chain && (moe_postop || activation || fused_moe))
    return detail::invalid("src", "one for each expert", 1);
  const auto width = [&](size_t i) { return activation ? N[i] / 2 : N[i]; };

  detail::products_t ups, downs;
  for (size_t i = 0; i < count; ++i) {
    const bool follows = is_chain && i > 0;
    if (follows && (M[i] != M[0] || K[i] != N[i - 1])) {
      return detail::invalid("chain", detail::join("an M and a K of ", M[0], " and ", N[i - 1]),
                             detail::join(M[i], " and ", K[i]));
    }
    if (M[i] == 0) continue;
    const detail::operands_t up{layout[i],
                                transA[i],
                                transB[i],
                                M[i],
                                N[i],
                                K[i],
                                alpha[i],
                                follows ? dst[i - 1] : src[i],
                                follows ? ldc[i - 1] : lda[i],
                                weight[i],
                                ldb[i],
                                bias[i],
                                beta[i],
                                has_dst ? dst[i] : nullptr,
                                has_dst ? ldc[i] : 0,
                                is_weights_const[i],
                                {}};
    status_t status = ups.add(up, params[i]);
    ups.descs.back().c.shape[2] = width(i);
    if (status == status_t::success && fused_moe)
      status = detail::add_down(downs, i, up, width(i), params[i], *fused_moe, has_dst_down);
    if (status != status_t::success) return status;
    if (!has_dst) ups.descs.back().c = downs.descs.back().a = {};
  }

  auto desc = detail::blank<zendnnl_group_matmul_desc>();
  desc.products = ups.descs.data();
  desc.count = static_cast<int64_t>(ups.descs.size());
  desc.is_chain = is_chain;
  desc.activation = activation;
  if (fused_moe) desc.down_projections = downs.descs.data();
  if (moe_postop && count > 0) {
    const auto& [tokens, top_k, output, stride, weights, skips_weights, rows] = *moe_postop;
    if (!weights && !skips_weights)
      return detail::invalid("topk_weights", "a pointer, or skip_weighted", "NULL");
    desc.mixture = detail::view<detail::signed_sizes_t>(
        output, params[0].dtypes.dst, {tokens, fused_moe ? fused_moe->N_down[0] : width(0)}, {stride, 1});
    desc.top_k = top_k;
    desc.rows = rows;
    desc.row_weights = skips_weights ? nullptr : weights;
  }

  const detail::call_t call("group_matmul_direct", params[0].num_threads, [&](detail::fields_t& add) {
    std::string rows;
    for (size_t i = 0; i < count; ++i) rows += (i > 0 ? ":" : "") + std::to_string(M[i]);
    add({{"num_ops", count},
         {"mode", is_chain ? "chain" : "parallel"},
         {"M", rows},
         {"N", count ? N[0] : 0},
         {"K", count ? K[0] : 0},
         {"input_dtype", params[0].dtypes.src},
         {"weight_dtype", params[0].dtypes.wei},
         {"output_dtype", params[0].dtypes.dst},
         {"gated_act", activation},
         {"fused_moe", fused_moe != nullptr},
         {"moe_postop", moe_postop != nullptr}});
  });
  return call.run(zendnnl_group_matmul, &desc);
}

}  // namespace zendnnl::lowoha::matmul
