/// @file
/// Attention in the direct API.

#pragma once

#include "lowoha_sdpa_common.hpp"

namespace zendnnl::lowoha::sdpa {

/// softmax(scale * Q K' + mask) V.
inline status_t sdpa_direct(const void* query, const void* key, const void* value, const void* attn_mask,
                            void* output, sdpa_params& params) {
  const sdpa_params& p = params;
  if (!detail::is_known("mask_type", p.mask_type, mask_type_t::none, mask_type_t::custom) ||
      !detail::is_known("kernel", p.kernel, sdpa_kernel_t::none, sdpa_kernel_t::reference)) {
    return status_t::failure;
  }
  if (p.sliding_window && p.sliding_window_size <= 0)
    return detail::invalid("sliding_window_size", "at least 1", p.sliding_window_size);
  if (p.dropout_p != 0)
    return detail::refuse(status_t::unimplemented, "unsupported dropout_p: expected 0, found ", p.dropout_p);
  if (attn_mask ? p.mask_ndims != 2 && p.mask_ndims != 4 : p.mask_ndims != 0) {
    return detail::invalid("mask_ndims", attn_mask ? "2 or 4, as there is a mask" : "0, as the mask is NULL",
                           p.mask_ndims);
  }
  if (p.q_stride_s == 0 || p.k_stride_s == 0 || p.v_stride_s == 0)
    return detail::invalid("stride_s", "one that was set", 0);

  const int64_t keys = p.kv_seq_len ? p.kv_seq_len : p.seq_len;
  const int64_t key_heads = p.kv_num_heads ? p.kv_num_heads : p.num_heads;
  const auto view = [&](const void* data, data_type_t type, int64_t heads, int64_t tokens,
                        detail::signed_sizes_t strides) {
    return detail::view<detail::signed_sizes_t>(data, type, {p.batch, heads, tokens, p.head_dim}, strides);
  };
  auto desc = detail::blank<zendnnl_attention_desc>();
  desc.query =
      view(query, p.qkv_dt, p.num_heads, p.seq_len, {p.q_stride_b, p.q_stride_h, p.q_stride_s, p.q_stride_d});
  desc.key = view(key, p.qkv_dt, key_heads, keys, {p.k_stride_b, p.k_stride_h, p.k_stride_s, p.k_stride_d});
  desc.value =
      view(value, p.qkv_dt, key_heads, keys, {p.v_stride_b, p.v_stride_h, p.v_stride_s, p.v_stride_d});
  desc.output = view(output, p.out_dt == data_type_t::none ? p.qkv_dt : p.out_dt, p.num_heads, p.seq_len,
                     {p.o_stride_b, p.o_stride_h, p.o_stride_s, p.o_stride_d});
  if (attn_mask) {
    desc.mask = {attn_mask, static_cast<int>(p.mask_dt), p.mask_ndims, {}, {}};
    std::copy_n(p.mask_sizes, p.mask_ndims, desc.mask.shape);
    std::copy_n(p.mask_strides, p.mask_ndims, desc.mask.strides);
  }
  const auto scale = static_cast<float>(p.scale);
  if (p.scale != 0) desc.scale = &scale;
  if (p.is_causal || p.mask_type == mask_type_t::causal) desc.causal = ZENDNNL_CAUSAL_TOP_LEFT;
  if (p.sliding_window) {
    desc.window_alignment = ZENDNNL_CAUSAL_TOP_LEFT;
    desc.window[0] = desc.window[1] = p.sliding_window_size - 1;
  }

  const detail::call_t call("sdpa_direct", p.num_threads, [&](detail::fields_t& add) {
    add({{"batch", p.batch},
         {"num_heads", p.num_heads},
         {"seq_len", p.seq_len},
         {"kv_seq_len", keys},
         {"head_dim", p.head_dim},
         {"qkv_dt", p.qkv_dt},
         {"scale", p.scale},
         {"is_causal", desc.causal == ZENDNNL_CAUSAL_TOP_LEFT},
         {"mask_ndims", p.mask_ndims},
         {"kv_num_heads", key_heads},
         {"sliding_window_size", p.sliding_window ? p.sliding_window_size : 0}});
  });
  return call.run(zendnnl_attention, &desc);
}

}  // namespace zendnnl::lowoha::sdpa
