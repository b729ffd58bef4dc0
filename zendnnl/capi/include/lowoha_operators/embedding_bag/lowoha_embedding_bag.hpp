/// @file
/// Embedding and embedding bag in the direct API.

#pragma once

#include <vector>

#include "lowoha_embag_common.hpp"

namespace zendnnl::detail {

/// Adds the settings that both APIs have to a look-up with its tensors. It points into `params`.
inline void apply(const lowoha::embag::embag_params_t& params, zendnnl_embedding_desc& desc) {
  const bool has_floats = desc.table.data_type <= ZENDNNL_BF16;
  desc.reduction = static_cast<int>(params.algo);
  desc.includes_last_offset = params.include_last_offset && params.algo != embag_algo_t::none;
  if (!has_floats) desc.scale_type = params.fp16_scale_bias ? ZENDNNL_F16 : ZENDNNL_F32;
  desc.padding_index = &params.padding_idx;
  // As in ZenDNN, floats take weights only where they are added up.
  if (!params.is_weights ||
      (has_floats && (params.algo == embag_algo_t::none || params.algo == embag_algo_t::max)))
    desc.weights = {};
}

inline zendnnl_embedding_desc look_up(const void* table, const void* indices, const void* offsets,
                                      const float* weights, void* dst,
                                      const lowoha::embag::embag_params_t& params) {
  const bool has_bags = params.algo != embag_algo_t::none;
  auto desc = blank<zendnnl_embedding_desc>();
  desc.table =
      view<unsigned_sizes_t>(table, params.dtypes.table, {params.num_embeddings, params.embedding_dim});
  desc.indices = view<unsigned_sizes_t>(indices, params.dtypes.indices, {params.num_indices});
  if (has_bags)
    desc.offsets = view<unsigned_sizes_t>(offsets, params.dtypes.offsets,
                                          {params.num_bags + params.include_last_offset});
  desc.weights = view<unsigned_sizes_t>(weights, data_type_t::f32, {params.num_indices});
  desc.output = view<unsigned_sizes_t>(
      dst, params.dtypes.output, {has_bags ? params.num_bags : params.num_indices, params.embedding_dim},
      {params.dst_stride ? params.dst_stride : params.embedding_dim, 1});
  apply(params, desc);
  return desc;
}

inline status_t run(const char* function, const zendnnl_embedding_desc* descs,
                    const lowoha::embag::embag_params_t* params, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!is_known("kernel", params[i].kernel, embag_kernel_t::none, embag_kernel_t::auto_tuner))
      return status_t::failure;
  }
  if (count == 0) return status_t::success;
  call_t call(function, params->num_threads, [&](fields_t& add) {
    add({{"num_tables", count},
         {"num_embeddings", params->num_embeddings},
         {"embedding_dim", params->embedding_dim},
         {"num_indices", params->num_indices},
         {"num_bags", params->num_bags},
         {"algo", static_cast<int>(params->algo)},
         {"table_dtype", params->dtypes.table},
         {"output_dtype", params->dtypes.output}});
  });
  const auto configured = static_cast<embag_kernel_t>(embag_config_t::instance().get_kernel());
  return call.hint(params->kernel == embag_kernel_t::none ? configured : params->kernel)
      .run(zendnnl_embedding, descs, static_cast<int64_t>(count));
}

}  // namespace zendnnl::detail

namespace zendnnl::lowoha::embag {

/// A row of `dst` for each bag.
inline status_t embedding_bag_direct(const void* table, const void* indices, const void* offsets,
                                     const float* weights, void* dst, embag_params_t params) {
  const auto desc = detail::look_up(table, indices, offsets, weights, dst, params);
  return detail::run("embedding_bag_direct", &desc, &params, 1);
}

/// A row of `dst` for each index.
inline status_t embedding_direct(const void* table, const void* indices, const float* weights, void* dst,
                                 embag_params_t params) {
  params.algo = embag_algo_t::none;
  const auto desc = detail::look_up(table, indices, nullptr, weights, dst, params);
  return detail::run("embedding_direct", &desc, &params, 1);
}

/// Many tables at once, on the threads that the first asks for.
inline status_t group_embedding_bag_direct(const std::vector<const void*>& tables,
                                           const std::vector<const void*>& indices,
                                           const std::vector<const void*>& offsets,
                                           const std::vector<const float*>& weights,
                                           const std::vector<void*>& dsts,
                                           const std::vector<embag_params_t>& params) {
  if (!detail::have_length(tables.size(), false,
                           {{"indices", indices.size()},
                            {"offsets", offsets.size()},
                            {"weights", weights.size(), true},
                            {"dsts", dsts.size()},
                            {"params", params.size()}})) {
    return status_t::failure;
  }
  std::vector<zendnnl_embedding_desc> descs;
  for (size_t i = 0; i < tables.size(); ++i) {
    descs.push_back(detail::look_up(tables[i], indices[i], offsets[i], weights.empty() ? nullptr : weights[i],
                                    dsts[i], params[i]));
  }
  return detail::run("group_embedding_bag_direct", descs.data(), params.data(), descs.size());
}

}  // namespace zendnnl::lowoha::embag
