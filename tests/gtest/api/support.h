// Buffers of any type, and checks on results and refusals. Nothing here computes with the library.

#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "tests/gtest/numbers.h"
#include "zendnnl.hpp"

namespace zendnnl::test {

using namespace zendnnl::interface;

class Buffer : public Numbers {
 public:
  using Numbers::Numbers;

  static Buffer Random(unsigned seed, Type type, size_t count) {
    return {type, Numbers::Random(seed, type, count).values()};
  }

  // For the C API.
  zendnnl_tensor view(std::vector<int64_t> shape) const {
    zendnnl_tensor tensor{data(), static_cast<int>(type()), static_cast<int>(shape.size()), {}, {}};
    std::copy(shape.begin(), shape.end(), tensor.shape);
    return tensor;
  }

  // For the object API. It is not created yet.
  tensor_t borrow(std::vector<uint64_t> size) {
    return tensor_t().set_size(size).set_data_type(type()).set_storage(data(), bytes());
  }
};

// Whether each value is within `slack` plus the rounding to its type. NaN matches NaN, so gaps are checked
// too.
inline testing::AssertionResult Near(const Buffer& actual, const Doubles& expected, double slack = 2e-6) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << "there are " << actual.size() << " values";
  const double rounding = actual.type() == Type::bf16  ? 0x1p-8
                          : actual.type() == Type::f16 ? 0x1p-11
                          : actual.has_floats()        ? 0x1p-21
                                                       : 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])
            ? std::isnan(actual[i])
            : std::abs(actual[i] - expected[i]) <= slack + rounding * std::abs(expected[i]))
      continue;
    return testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult Succeeds(status_t status) {
  return testing::AssertionResult(status == status_t::success) << zendnnl_last_error();
}

inline testing::AssertionResult Succeeds(zendnnl_status status) {
  return testing::AssertionResult(status == ZENDNNL_OK) << zendnnl_last_error();
}

// Whether the last error holds `cause`. It is then cleared, so that it cannot answer for the next call.
inline testing::AssertionResult Blames(const std::string& cause) {
  const std::string message = zendnnl_last_error();
  zendnnl_set_last_error("");
  return testing::AssertionResult(message.find(cause) != std::string::npos) << "the message is: " << message;
}

inline testing::AssertionResult Fails(status_t status, const std::string& cause,
                                      status_t expected = status_t::failure) {
  if (status == expected) return Blames(cause);
  return testing::AssertionFailure() << "the status is " << static_cast<int>(status) << ": "
                                     << zendnnl_last_error();
}

inline testing::AssertionResult Fails(zendnnl_status status, const std::string& cause,
                                      zendnnl_status expected = ZENDNNL_INVALID) {
  if (status == expected) return Blames(cause);
  return testing::AssertionFailure() << "the status is " << status << ": " << zendnnl_last_error();
}

template <typename Desc>
Desc Blank() {
  Desc desc{};
  desc.size = sizeof desc;
  return desc;
}

// No enum has this value.
template <typename Enum>
constexpr Enum kUnknown = static_cast<Enum>(99);

}  // namespace zendnnl::test
