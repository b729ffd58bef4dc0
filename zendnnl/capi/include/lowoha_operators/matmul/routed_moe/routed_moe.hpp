/// @file
/// A whole mixture-of-experts layer in the direct API.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../group_matmul.hpp"

namespace zendnnl::lowoha::matmul {

/// One projection of all the experts. A table or a post-op's operand has a part for each expert if it has
/// several `dims`, and the first is the number of experts. Otherwise they share it.
struct group_matmul_projection_params {
  int output_size = 0;
  int input_size = 0;
  /// Whether an expert's matrix has a row for each output.
  bool trans_weight = true;
  const void* weight = nullptr;
  /// The bytes from one expert's matrix to the next. With 0, one follows another.
  size_t wei_buffer_capacity_bytes = 0;
  int ldb = 0;
  /// NULL, or a row for each expert.
  const void* bias = nullptr;
  float alpha = 1;
  /// It must be 0.
  float beta = 0;
  bool weight_is_const = true;
  matmul_params params;
};

/// The ids and the weights have a row for each token. A stride of 0 means topk.
struct group_matmul_routing_params {
  const int32_t* topk_ids = nullptr;
  int topk_ids_stride = 0;
  const float* topk_weights = nullptr;
  int topk_weights_stride = 0;
  /// NULL, or the expert that each id stands for. One with a negative entry is elsewhere, and gives zeros.
  const int32_t* expert_map = nullptr;
  int expert_map_size = 0;
  /// Whether every weight is 1.
  bool skip_weighted = false;
  /// If false, the output has topk rows for each token, which are neither weighted nor summed.
  bool reduce_output = true;
};

/// There is nothing to drop: no copy of the weights is kept.
inline void group_matmul_routed_moe_flush_weight_cache() {}

}  // namespace zendnnl::lowoha::matmul

namespace zendnnl::detail {

/// A projection, as stacks of the C API.
class projection_t {
 public:
  projection_t(const lowoha::matmul::group_matmul_projection_params& given, int experts)
      : given_(given), experts_(experts) {
    const data_type_t type = given.params.dtypes.wei;
    if (given.params.packing.pack_format_b == 1) {
      block_values_ = 32, block_bytes_ = type == data_type_t::s8 ? 34 : 18;
    } else {
      block_values_ = type == data_type_t::s4 || type == data_type_t::u4 ? 2 : 1;
      block_bytes_ = std::max(size_of(type), 1u);
    }
    const int64_t values = int64_t{given.trans_weight ? given.output_size : given.input_size} * given.ldb;
    matrix_bytes_ = (static_cast<size_t>(values) + block_values_ - 1) / block_values_ * block_bytes_;
    stride_ = given.wei_buffer_capacity_bytes ? given.wei_buffer_capacity_bytes : matrix_bytes_;
  }

  /// Whether one stack can hold all the experts. Only weights, their tables and the bias vary within one.
  bool is_one_stack() const {
    const auto varies = [&](const auto& operand) { return has_parts(operand); };
    const auto& params = given_.params;
    return stride_ % block_bytes_ == 0 && !varies(params.quant_params.dst_scale) &&
           !varies(params.quant_params.dst_zp) &&
           std::none_of(params.postop_.begin(), params.postop_.end(), varies);
  }

  /// Adds the stack of `count` experts from `first` on. Without `has_source`, it follows another projection.
  status_t add_to(products_t& stacks, int first, int count, int tokens, bool has_source,
                  const void* source = nullptr, bool is_transposed = false, int leading = 0) const {
    const auto& p = given_;
    if (p.beta != 0) return refuse(status_t::unimplemented, "unsupported beta: expected 0, found ", p.beta);
    if (p.params.mem_format_b == 'r')
      return refuse(status_t::unimplemented, "unsupported mem_format_b: expected 'n', found 'r'");
    if (p.wei_buffer_capacity_bytes != 0 && stride_ < matrix_bytes_)
      return invalid("wei_buffer_capacity_bytes", join("0, or at least ", matrix_bytes_), stride_);

    lowoha::matmul::matmul_batch_params_t batch;
    batch.Batch_B = count;
    batch.batch_stride_wei = stride_ / block_bytes_ * block_values_;
    const void* const bias =
        skip(p.bias, first, static_cast<size_t>(p.output_size) * bytes_of(p.params.dtypes.bias));
    const status_t status = stacks.add(
        {'r', is_transposed, p.trans_weight, tokens, p.output_size, p.input_size, p.alpha, source, leading,
         skip(p.weight, first, stride_), p.ldb, bias, 0, nullptr, 0, p.weight_is_const, batch},
        params_of(first, count));
    zendnnl_matmul_desc& desc = stacks.descs.back();
    if (bias) desc.bias = reshaped(desc.bias, {count, 1, p.output_size});
    if (!has_source) desc.a = {};
    desc.c = {};
    return status;
  }

 private:
  static size_t bytes_of(data_type_t type) {
    return type == data_type_t::none ? sizeof(float) : size_of(type);
  }

  static void* skip(const void* start, int parts, size_t bytes) {
    return start ? static_cast<char*>(const_cast<void*>(start)) + static_cast<size_t>(parts) * bytes
                 : nullptr;
  }

  template <typename Operand>
  bool has_parts(const Operand& operand) const {
    return operand.buff && operand.dims.size() > 1 && operand.dims[0] == experts_;
  }

  /// Narrows an operand to one expert's part, and says whether it had parts.
  template <typename Operand>
  bool narrow(Operand& operand, data_type_t type, int expert) const {
    if (!has_parts(operand)) return false;
    operand.dims.erase(operand.dims.begin());
    const auto count = static_cast<size_t>(count_of(view(nullptr, type, operand.dims)));
    operand.buff = skip(operand.buff, expert, count * bytes_of(type));
    return true;
  }

  lowoha::matmul::matmul_params params_of(int first, int count) const {
    auto params = given_.params;
    auto& [src_scale, wei_scale, dst_scale, src_zp, wei_zp, dst_zp] = params.quant_params;
    for (auto& post_op : params.postop_) narrow(post_op, post_op.dtype, first);
    for (auto* table : {&dst_scale, &dst_zp}) narrow(*table, table->dt, first);
    for (auto* table : {&wei_scale, &wei_zp}) {
      if (!narrow(*table, table->dt, first)) continue;
      const auto weights =
          view<signed_sizes_t>(nullptr, data_type_t::none, {given_.input_size, given_.output_size});
      const auto part = as_table(view(nullptr, table->dt, table->dims), weights, false);
      if (part.rank <= 2)
        table->dims = {count, part.rank == 2 ? part.shape[0] : 1, part.shape[part.rank - 1]};
    }
    // As in ZenDNN, dynamic scales are not handed back.
    if (params.dynamic_quant && params.dtypes.src <= data_type_t::bf16) {
      if (src_zp.buff && params.dtypes.compute == data_type_t::none) params.dtypes.compute = data_type_t::u8;
      src_scale.buff = nullptr;
      src_zp = {};
    }
    return params;
  }

  const lowoha::matmul::group_matmul_projection_params& given_;
  int experts_;
  /// The fewest weights that fill whole bytes, and those bytes.
  size_t block_values_, block_bytes_;
  size_t matrix_bytes_, stride_;
};

/// Gives each token a row for each of its experts, from a description whose output has those rows. It takes a
/// call for each column of ids, so all of them are checked first.
inline status_t run_unreduced(const call_t& call, zendnnl_routed_experts_desc desc, int64_t id_count) {
  const zendnnl_tensor ids = desc.ids, output = desc.output;
  const int64_t tokens = ids.shape[0], topk = ids.shape[1], width = output.shape[1],
                leading = output.strides[0];
  if (tokens == 0 || topk == 0) return status_t::success;
  if (!ids.data || !output.data) return invalid(ids.data ? "moe_output" : "topk_ids", "a pointer", "NULL");
  if (ids.strides[0] < topk) return invalid("topk_ids_stride", join("0, or at least ", topk), ids.strides[0]);
  if (leading < width) return invalid("moe_output_ld", join("at least ", width), leading);
  const auto* const first_id = static_cast<const int32_t*>(ids.data);
  for (int64_t i = 0; i < tokens * topk; ++i) {
    const int32_t id = first_id[i / topk * ids.strides[0] + i % topk];
    if (id < 0 || id >= id_count)
      return invalid("topk_ids", join("ids below ", id_count), join(id, " for token ", i / topk));
  }

  desc.ids.shape[1] = desc.weights.shape[1] = 1;
  desc.output.strides[0] = topk * leading;
  const int64_t row_bytes = leading * size_of(static_cast<data_type_t>(output.data_type));
  status_t status = status_t::success;
  for (int64_t slot = 0; slot < topk && status == status_t::success; ++slot) {
    desc.ids.data = first_id + slot;
    desc.output.data = static_cast<const char*>(output.data) + slot * row_bytes;
    status = call.run(zendnnl_routed_experts, &desc);
  }
  return status;
}

}  // namespace zendnnl::detail

namespace zendnnl::lowoha::matmul {

/// Sends each token through its topk experts, and sums their weighted results. An expert is the primary
/// projection, and then optionally a gated activation and the secondary one. The layout is only the source's.
inline status_t routed_fused_moe_direct(char layout_src, bool trans_src, const void* token_src,
                                        int token_src_ld, int num_tokens, int num_experts, int topk,
                                        void* moe_output, int moe_output_ld,
                                        const group_matmul_projection_params& primary,
                                        const group_matmul_routing_params& routing,
                                        const group_matmul_projection_params* secondary = nullptr,
                                        const grp_matmul_gated_act_params* gated_act = nullptr) {
  using detail::invalid, detail::signed_sizes_t, detail::view;
  const int layout = layout_src | 0x20,
            least = std::min({num_tokens, num_experts, topk, routing.expert_map_size});
  if (layout != 'r' && layout != 'c') return invalid("layout_src", "'r' or 'c'", layout_src);
  if (least < 0) return invalid("num_tokens, num_experts, topk or expert_map_size", "zero or more", least);
  if (!routing.expert_map != !routing.expert_map_size)
    return invalid("expert_map", "both a pointer and a size, or neither", "only one");
  const matmul_data_types& types = primary.params.dtypes;
  if (secondary && secondary->params.dtypes.src != types.dst)
    return invalid("secondary src", dtype_info(types.dst), dtype_info(secondary->params.dtypes.src));
  if (secondary && types.dst > data_type_t::bf16)
    return detail::refuse(status_t::unimplemented, "unsupported primary dst: expected floats, found ",
                          dtype_info(types.dst));

  const auto& last = secondary ? *secondary : primary;
  const detail::projection_t up(primary, num_experts), down(last, num_experts);
  const int count = up.is_one_stack() && down.is_one_stack() ? num_experts : 1;
  detail::products_t ups, downs;
  for (int first = 0; first < num_experts; first += count) {
    status_t status =
        up.add_to(ups, first, count, num_tokens, true, token_src, trans_src != (layout == 'c'), token_src_ld);
    if (status == status_t::success && secondary)
      status = down.add_to(downs, first, count, num_tokens, false);
    if (status != status_t::success) return status;
  }

  auto desc = detail::blank<zendnnl_routed_experts_desc>();
  desc.count = static_cast<int64_t>(ups.descs.size());
  desc.up_projections = ups.descs.data();
  if (secondary) desc.down_projections = downs.descs.data();
  if (gated_act) desc.activation = static_cast<int>(gated_act->act);
  const int width = desc.activation && !secondary ? primary.output_size / 2 : last.output_size;
  desc.output =
      view<signed_sizes_t>(moe_output, last.params.dtypes.dst, {num_tokens, width}, {moe_output_ld, 1});

  const auto by_token = [&](const void* data, data_type_t type, int stride) {
    return view<signed_sizes_t>(data, type, {num_tokens, topk}, {stride ? stride : topk, 1});
  };
  const bool is_weighted = routing.reduce_output && !routing.skip_weighted;
  const std::vector<float> ones(is_weighted ? 0 : static_cast<size_t>(int64_t{num_tokens} * topk), 1);
  desc.ids = by_token(routing.topk_ids, data_type_t::s32, routing.topk_ids_stride);
  desc.weights = is_weighted ? by_token(routing.topk_weights, data_type_t::f32, routing.topk_weights_stride)
                             : by_token(ones.data(), data_type_t::f32, 0);
  std::vector<int32_t> map(routing.expert_map, routing.expert_map + routing.expert_map_size);
  for (int32_t& expert : map) expert = std::max(expert, -1);
  if (!map.empty()) desc.expert_map = zendnnl_vector(map.data(), ZENDNNL_S32, routing.expert_map_size);

  const detail::call_t call("routed_fused_moe_direct", primary.params.num_threads,
                            [&](detail::fields_t& add) {
                              add({{"num_tokens", num_tokens},
                                   {"num_experts", num_experts},
                                   {"topk", topk},
                                   {"N", primary.output_size},
                                   {"K", primary.input_size},
                                   {"input_dtype", types.src},
                                   {"weight_dtype", types.wei},
                                   {"output_dtype", last.params.dtypes.dst},
                                   {"gated_act", desc.activation},
                                   {"secondary", secondary != nullptr}});
                            });
  if (routing.reduce_output) return call.run(zendnnl_routed_experts, &desc);
  return detail::run_unreduced(call, desc, map.empty() ? num_experts : routing.expert_map_size);
}

}  // namespace zendnnl::lowoha::matmul
