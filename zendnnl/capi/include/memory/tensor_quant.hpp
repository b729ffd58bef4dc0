/// @file
/// The kinds of quantisation that a tensor can have.

#pragma once

#include <cstdint>

#include "../common/namespaces.hpp"

namespace zendnnl::memory {

enum class quant_type_t : uint8_t { none, uniform, nonuniform };
enum class quant_subtype_t : uint8_t { none, symmetric, asymmetric };
enum class quant_granularity_t : uint8_t { none, tensor, channel, group };

}  // namespace zendnnl::memory

namespace zendnnl::interface {
using memory::quant_granularity_t;
using memory::quant_subtype_t;
using memory::quant_type_t;
}  // namespace zendnnl::interface
