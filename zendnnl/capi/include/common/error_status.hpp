/// @file
/// Statuses.

#pragma once

#include <cstdint>

#include "namespaces.hpp"

namespace zendnnl::error_handling {

/// The outcome of a call. After any but `success`, zendnnl_last_error() gives the cause.
enum class status_t : int32_t {
  success = 1,
  failure = 0,
  unimplemented = -1,
  bad_object = -2,
  op_bad_context = -3,
  op_bad_io = -4,
  op_bad_forced_kernel = -5,
  utils_bad_module_name = -6,
  utils_bad_dynamic_module = -7,
  memory_bad_size = -8,
  memory_bad_aligned_size = -9,
  memory_bad_order = -10,
  memory_bad_stride = -11,
  memory_bad_base = -12,
  memory_bad_index = -13,
  memory_bad_storage = -14,
  config_bad_json_file = -15,
  memory_bad_meta = -16,
  memory_bad_quant = -17,
  lru_node_not_found = -18,
  lru_node_exists = -19,
  bad_hash_object = -20,
  isa_unsupported = -21,
};

}  // namespace zendnnl::error_handling

namespace zendnnl::interface {
using error_handling::status_t;
}  // namespace zendnnl::interface
