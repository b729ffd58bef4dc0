/// @file
/// Names for logs and reports.

#pragma once

#include <iterator>

#include "lowoha_common.hpp"

namespace zendnnl::lowoha::matmul {

/// "none" for a value that the enum lacks.
inline const char* kernel_to_string(matmul_algo_t algo) {
  const size_t place = static_cast<size_t>(algo) + 1;
  return detail::matmul_algo_names[place < std::size(detail::matmul_algo_names) ? place : 0];
}

}  // namespace zendnnl::lowoha::matmul
