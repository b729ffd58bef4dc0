/// @file
/// The scales of a dynamic quantisation, for a caller who gives a buffer for them.

#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <memory>
#include <vector>

#include "../../memory/memory_utils.hpp"
#include "shapes.hpp"

namespace zendnnl::detail {

/// A product finds its scales in f32, so those that it stores in 16 bits are not the ones that it used.
/// Instead its source is quantised first, as by `reorder_direct`, and it multiplies those integers. That also
/// serves a caller who wants only one of the scales and the zero points.
class wanted_scales_t {
 public:
  /// Notes a product whose source is ready to be read. It must stay where it is.
  void add(zendnnl_matmul_desc& product) {
    if (!product.is_dynamic || (product.quantize_a_to != ZENDNNL_S8 && product.quantize_a_to != ZENDNNL_U8))
      return;
    const zendnnl_tensor &scales = product.a_quantization->scales,
                         &zeros = product.a_quantization->zero_points;
    const bool is_unsigned = product.quantize_a_to == ZENDNNL_U8, wants_zeros = is_unsigned && zeros.data;
    const bool is_narrow = scales.data_type == ZENDNNL_BF16 || scales.data_type == ZENDNNL_F16;
    const bool wants_one = is_unsigned && wants_zeros != (scales.data != nullptr);
    if (!(is_narrow && scales.data) && !wants_one) return;

    // What is amiss is left to the product, which names it.
    const int64_t count = count_of(scales);
    if (!is_flat(scales) || count == 0 || count > count_of(product.a)) return;
    if (wants_zeros && (zeros.data_type != ZENDNNL_S32 || count_of(zeros) != count)) return;
    entries_.emplace_back(product);
  }

  /// Quantises the sources, runs `multiply`, and only if that succeeds stores the scales for the caller.
  template <typename Multiply>
  status_t around(int32_t threads, const Multiply& multiply) {
    if (entries_.empty()) return multiply();
    std::vector<zendnnl_dynamic_quantize_desc> steps;
    for (const entry_t& entry : entries_) {
      if (!entry.has_memory()) return refuse(status_t::failure, "out of memory for the quantised source");
      steps.push_back(
          {sizeof steps[0], entry.product.a, entry.codes, entry.found.scales, entry.found.zero_points});
    }
    const call_t call("quantising a source", threads, [](fields_t&) {});
    status_t status = call.run(zendnnl_dynamic_quantize, steps.data(), static_cast<int64_t>(steps.size()));
    if (status != status_t::success) return status;

    for (entry_t& entry : entries_) {
      entry.product.a = entry.codes;
      entry.product.a_quantization = &entry.found;
      entry.product.is_dynamic = false;
      entry.product.quantize_a_to = ZENDNNL_NONE;
    }
    if ((status = multiply()) != status_t::success) return status;
    for (const entry_t& entry : entries_) {
      store(entry.found.scales, entry.wanted.scales);
      store(entry.found.zero_points, entry.wanted.zero_points);
    }
    return status;
  }

 private:
  struct entry_t {
    explicit entry_t(zendnnl_matmul_desc& desc) : product(desc), wanted(*desc.a_quantization) {
      codes = allocate(desc.a, desc.quantize_a_to);
      found.scales = allocate(wanted.scales, wanted.scales.data_type);
      if (desc.quantize_a_to == ZENDNNL_U8) found.zero_points = allocate(wanted.scales, ZENDNNL_S32);
    }

    /// A dense tensor with the shape of `model`. Its data is null if there is no memory.
    zendnnl_tensor allocate(zendnnl_tensor model, zendnnl_data_type type) {
      size_t bytes = 0;
      const bool overflows =
          __builtin_mul_overflow(count_of(model), size_of(static_cast<data_type_t>(type)), &bytes);
      model.data =
          buffers.emplace_back(overflows ? nullptr : std::malloc(std::max<size_t>(bytes, 1)), std::free)
              .get();
      model.data_type = type;
      std::fill_n(model.strides, ZENDNNL_MAX_RANK, 0);
      return model;
    }

    bool has_memory() const { return std::find(buffers.begin(), buffers.end(), nullptr) == buffers.end(); }

    zendnnl_matmul_desc& product;
    zendnnl_quantization wanted, found{};
    zendnnl_tensor codes;
    std::vector<std::unique_ptr<void, void (*)(void*)>> buffers;
  };

  static void store(const zendnnl_tensor& from, const zendnnl_tensor& to) {
    if (!from.data || !to.data) return;
    std::memcpy(const_cast<void*>(to.data), from.data,
                bytes_for(static_cast<data_type_t>(from.data_type), static_cast<uint64_t>(count_of(from))));
  }

  std::list<entry_t> entries_;
};

}  // namespace zendnnl::detail
