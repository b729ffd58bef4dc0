/// @file
/// What every wrapper needs to call the C API.

#pragma once

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <sstream>
#include <string>

#include "../zendnnl.h"
#include "data_types.hpp"
#include "error_status.hpp"
#include "logging.hpp"

// A program that uses OpenMP gets its work done on OpenMP's threads, as with ZenDNN.
#if defined(_OPENMP) && !defined(ZENDNNL_NO_OPENMP)
#define ZENDNNL_USES_OPENMP 1
#include <omp.h>
#else
#define ZENDNNL_USES_OPENMP 0
#endif

namespace zendnnl::detail {

inline status_t status_of(zendnnl_status status) {
  if (status == ZENDNNL_OK) return status_t::success;
  return status == ZENDNNL_UNSUPPORTED ? status_t::unimplemented : status_t::failure;
}

/// Records why a call is refused here, for what the C API cannot be asked.
template <typename... Parts>
status_t refuse(status_t status, const Parts&... parts) {
  zendnnl_set_last_error(join(parts...).c_str());
  return status;
}

template <typename Expected, typename Found>
status_t invalid(const char* argument, const Expected& expected, const Found& found) {
  return refuse(status_t::failure, "invalid ", argument, ": expected ", expected, ", found ", found);
}

/// The same for a check that gives a bool.
template <typename Expected, typename Found>
bool fails(const char* argument, const Expected& expected, const Found& found) {
  invalid(argument, expected, found);
  return false;
}

/// Whether a value is one of an enum's, from `first` to `last`. If not, that is recorded.
template <typename Enum>
bool is_known(const char* argument, Enum value, Enum first, Enum last) {
  return (first <= value && value <= last) ||
         fails(argument, join(static_cast<int>(first), " to ", static_cast<int>(last)),
               static_cast<int>(value));
}

/// The length of a list, and whether it may be empty.
struct length_t {
  const char* name;
  size_t length;
  bool is_optional = false;
};

/// Whether each list has `count` entries, or with `may_be_longer` at least that. If not, that is recorded.
inline bool have_length(size_t count, bool may_be_longer, std::initializer_list<length_t> lists) {
  for (const auto& [name, length, is_optional] : lists) {
    if (length == count || (length > count && may_be_longer) || (length == 0 && is_optional)) continue;
    return fails(name, join(may_be_longer ? "at least " : "", count, " entries"), length);
  }
  return true;
}

/// A description in which all is the default.
template <typename Desc>
Desc blank() {
  Desc desc{};
  desc.size = sizeof desc;
  return desc;
}

/// An unsigned size that is too large becomes negative, which the C API refuses.
template <typename Sizes>
zendnnl_tensor view(const void* data, data_type_t type, const Sizes& shape, const Sizes& strides = {}) {
  zendnnl_tensor tensor{
      data, static_cast<zendnnl_data_type>(type), static_cast<int32_t>(shape.size()), {}, {}};
  const auto copy = [](const Sizes& from, int64_t* to) {
    const auto end = from.begin() + std::min<size_t>(from.size(), ZENDNNL_MAX_RANK);
    std::transform(from.begin(), end, to, [](auto size) { return static_cast<int64_t>(size); });
  };
  copy(shape, tensor.shape);
  copy(strides, tensor.strides);
  return tensor;
}

using signed_sizes_t = std::initializer_list<int64_t>;
using unsigned_sizes_t = std::initializer_list<uint64_t>;

/// The number of elements, modulo 2^64.
inline int64_t count_of(const zendnnl_tensor& tensor) {
  uint64_t count = 1;
  for (int axis = 0; axis < std::min<int>(tensor.rank, ZENDNNL_MAX_RANK); ++axis)
    count *= static_cast<uint64_t>(tensor.shape[axis]);
  return static_cast<int64_t>(count);
}

/// A `key=value` pair.
struct field_t {
  template <typename Value>
  field_t(const char* key, const Value& value) : text(join(std::boolalpha, key, '=', value)) {}
  field_t(const char* key, data_type_t type) : field_t(key, dtype_info(type)) {}

  std::string text;
};

/// A line of the log, to which a call adds fields.
struct fields_t {
  void operator()(std::initializer_list<field_t> fields) {
    for (const field_t& field : fields) text += (count++ ? ", " : " ") + field.text;
  }

  std::string text;
  int count = 0;
};

/// The threads and the label of a call. `describe` adds the fields, and runs only if they will be logged.
class call_t {
 public:
  template <typename Describe>
  call_t(const char* function, int32_t threads, const Describe& describe) {
    call_.threads = threads;
#if ZENDNNL_USES_OPENMP
    call_.context = openmp_context();
    if (threads == 0) call_.threads = omp_get_max_threads();
    if (threads >= 0 && omp_get_active_level() >= omp_get_max_active_levels()) call_.threads = 1;
#endif
    if (zendnnl_is_logged(ZENDNNL_LOG_API, ZENDNNL_LOG_INFO) ||
        zendnnl_is_logged(ZENDNNL_LOG_PROFILE, ZENDNNL_LOG_INFO)) {
      fields_t fields{join("LOWOHA ", function, ':')};
      describe(fields);
      label_ = std::move(fields.text);
      call_.label = label_.c_str();
    }
  }
  call_t(const call_t&) = delete;
  call_t& operator=(const call_t&) = delete;

  /// Asks for the back end that one of ZenDNN's enums of kernels names, if it names one.
  template <typename Kernel>
  const call_t& hint(Kernel kernel) {
    if (kernel != Kernel::none) call_.backend = backend_of(kernel);
    call_.backend_is_hint = true;
    return *this;
  }

  /// Runs a function of the C API.
  template <typename Function, typename... Arguments>
  status_t run(Function function, Arguments... arguments) const {
    return status_of(function(&call_, arguments...));
  }

 private:
#if ZENDNNL_USES_OPENMP
  /// Whoever comes first makes it. The guard of a static would be a lock, which a `fork` could leave held.
  static const zendnnl_context* openmp_context() {
    static std::atomic<zendnnl_context*> shared{nullptr};
    zendnnl_context *known = shared.load(std::memory_order_acquire), *made = nullptr;
    if (known) return known;
    auto desc = blank<zendnnl_context_desc>();
    desc.executor = [](void*, int32_t count, void (*work)(void*), void* argument) {
#pragma omp parallel num_threads(count)
      work(argument);
    };
    desc.executor_is_openmp = true;
    zendnnl_context_create(&desc, &made);
    if (shared.compare_exchange_strong(known, made)) return made;
    zendnnl_context_destroy(made);
    return known;
  }
#endif

  zendnnl_call call_ = blank<zendnnl_call>();
  std::string label_;
};

/// The groups of `size` in `length` values, of which the last may be short. With no size there is one.
inline int64_t groups_in(int64_t length, int64_t size) {
  return length > 0 && size > 0 ? (length - 1) / size + 1 : 1;
}

}  // namespace zendnnl::detail
