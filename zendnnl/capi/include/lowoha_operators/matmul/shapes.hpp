/// @file
/// ZenDNN reads the buffers beside a product as matrices, whatever axes their `dims` have. The C API goes by
/// shapes.

#pragma once

#include <algorithm>

#include "../../common/zendnnl_global.hpp"

namespace zendnnl::detail {

/// `batch` matrices.
struct shape_t {
  int64_t batch, rows, cols;
};

/// Whether it has 1 to 8 sizes, none of them negative, and its elements lie in order with no gaps.
inline bool is_flat(const zendnnl_tensor& tensor) {
  if (tensor.rank < 1 || tensor.rank > ZENDNNL_MAX_RANK) return false;
  const bool has_strides = std::count(tensor.strides, tensor.strides + tensor.rank, 0) < tensor.rank;
  int64_t span = 1;
  for (int axis = tensor.rank; axis-- > 0;) {
    const int64_t size = tensor.shape[axis];
    if (size < 0 || (has_strides && size > 1 && tensor.strides[axis] != span)) return false;
    if (size > 0 && span > INT64_MAX / size) return false;
    span *= size;
  }
  return true;
}

inline zendnnl_tensor reshaped(const zendnnl_tensor& tensor, signed_sizes_t shape) {
  return view(tensor.data, static_cast<data_type_t>(tensor.data_type), shape);
}

/// The operand of a post-op as up to 3 axes, which broadcast to the output. Its leading axes may split the
/// output's rows or its batch, as in {batch, seq, N}, or it may be one long list. Any other is left to be
/// refused.
inline zendnnl_tensor as_operand(const zendnnl_tensor& operand, const shape_t& output) {
  const int64_t count = count_of(operand);
  if (!is_flat(operand) || count == 0 || output.rows <= 0 || output.cols <= 0) return operand;
  const auto from_end = [&](int back) {
    return back <= operand.rank ? operand.shape[operand.rank - back] : 1;
  };
  const auto fits = [](int64_t size, int64_t whole) { return size == 1 || size == whole; };

  const bool is_list = from_end(1) == count && count % output.cols == 0;
  const int64_t cols = is_list ? output.cols : from_end(1), lines = count / cols;
  if (!fits(cols, output.cols)) return operand;
  if (!is_list && from_end(2) == 1 && lines == output.batch) return reshaped(operand, {lines, 1, cols});
  if (lines == 1) return reshaped(operand, {1, cols});
  if (lines % output.rows != 0 || !fits(lines / output.rows, output.batch)) return operand;
  return reshaped(operand, {lines / output.rows, output.rows, cols});
}

/// Scales or zero points as a table with a row for each row of A, or a column for each column of B. ZenDNN
/// goes by the number of values.
inline zendnnl_tensor as_table(zendnnl_tensor table, const zendnnl_tensor& operand, bool is_of_a) {
  if (!is_flat(table) || operand.rank < 2 || operand.rank > 3) return table;
  const int64_t count = count_of(table), lines = operand.shape[operand.rank - (is_of_a ? 2 : 1)];
  const int64_t batch = operand.rank == 3 ? operand.shape[0] : 1;
  if (count == 0 || (table.rank == 3 && batch > 1 && table.shape[0] == batch)) return table;
  if (table.rank > 2) {
    const int64_t last = table.shape[table.rank - 1];
    table = reshaped(table, {count / last, last});
  }

  if (count == 1 || lines <= 0 || count % lines != 0) return table;
  if (is_of_a && batch > 1 && table.shape[0] / lines == batch)
    return reshaped(table, {batch, lines, count / lines / batch});
  if (table.rank == 2 && table.shape[0] != 1 && table.shape[1] != 1) return table;
  return is_of_a ? reshaped(table, {lines, count / lines}) : reshaped(table, {count / lines, lines});
}

}  // namespace zendnnl::detail
