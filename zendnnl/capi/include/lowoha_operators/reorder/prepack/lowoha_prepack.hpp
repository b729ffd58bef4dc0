/// @file
/// The parameters of prepacking.

#pragma once

#include <cstddef>
#include <cstdint>

#include "../../matmul/lowoha_common.hpp"

namespace zendnnl::lowoha::reorder {

/// One layout serves every `algo`, `src_dtype` and `sym_group_size`.
struct prepack_params_t {
  matmul_algo_t algo = matmul_algo_t::none;
  data_type_t wei_dtype = data_type_t::none;
  data_type_t src_dtype = data_type_t::none;
  int64_t K = 0;
  int64_t N = 0;
  int64_t ldb = 0;
  bool transposed = false;
  int sym_group_size = 0;
  /// What weight_prepack_size last gave.
  mutable size_t cached_size = 0;
};

}  // namespace zendnnl::lowoha::reorder
