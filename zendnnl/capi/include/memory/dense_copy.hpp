/// @file
/// A tensor may have any strides, and a matrix of the C API may not.

#pragma once

#include <cstring>

#include "tensor.hpp"

namespace zendnnl::detail {

/// Whether its last two axes are rows, or columns, of neighbours that do not overlap.
inline bool has_dense_lines(const tensor_t& tensor) {
  const uint32_t rank = tensor.get_dim();
  const auto axis = [&](uint32_t back) {
    return back <= rank ? std::pair(tensor.get_size(rank - back), tensor.get_stride(rank - back))
                        : std::pair<uint64_t, uint64_t>(1, 0);
  };
  const auto are_lines = [](const auto& lines, const auto& line) {
    return (line.second == 1 || line.first <= 1) && (lines.second >= line.first || lines.first <= 1);
  };
  return are_lines(axis(2), axis(1)) || are_lines(axis(1), axis(2));
}

/// The elements of a tensor that was created, row after row. The copy is not valid if there is no memory for
/// it.
inline tensor_t dense_copy(const tensor_t& tensor) {
  const data_type_t type = tensor.get_data_type();
  const tensor_t::index_vec_type sizes = tensor.get_size(), strides = tensor.get_stride();
  const tensor_t copy = tensor_t()
                            .set_name("copy of " + tensor.get_name())
                            .set_size(sizes)
                            .set_data_type(type)
                            .set_storage()
                            .create();
  if (!copy.check()) return copy;

  const auto* const from = static_cast<const uint8_t*>(tensor.view().data);
  auto* const to = static_cast<uint8_t*>(copy.get_raw_handle_unsafe());
  const uint64_t bytes = size_of(type), cols = sizes.back();
  for (uint64_t done = 0; done < copy.get_nelem(); done += cols) {
    uint64_t offset = 0, rest = done / cols;
    for (size_t axis = sizes.size() - 1; axis-- > 0; rest /= sizes[axis])
      offset += rest % sizes[axis] * strides[axis];
    for (uint64_t place = done; place < done + cols; ++place, offset += strides.back()) {
      if (has_nibbles(type)) {
        to[place / 2] |= static_cast<uint8_t>(load_nibble(from, offset) << place % 2 * 4);
      } else {
        std::memcpy(to + place * bytes, from + offset * bytes, bytes);
      }
    }
  }
  return copy;
}

}  // namespace zendnnl::detail
