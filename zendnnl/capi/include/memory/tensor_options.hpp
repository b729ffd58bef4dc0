/// @file
/// Where the elements of a tensor lie.

#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../common/hash_object.hpp"
#include "memory_utils.hpp"

namespace zendnnl::memory {

/// Flags. `blocked` and its kin mean prepacked.
enum class tensor_layout_t : uint16_t {
  contiguous = 0,
  aligned = 1,
  broadcast = 2,
  transpose = 4,
  quantized = 8,
  blocked = 16,
  blocked_aocl = 32,
  blocked_onednn = 64,
  blocked_libxsmm = 128,
  oblique = 256,
};

/// All of a tensor but its name, storage and quantisation. It serves to make another that is alike.
class tensor_option_t final {
 public:
  void reset() { *this = tensor_option_t(); }

  size_t hash() const {
    detail::hasher_t mix;
    for (const auto* values : {&size_, &aligned_size_, &stride_, &base_index_}) {
      for (const uint64_t value : *values) mix(value);
    }
    mix(data_type_, layout_, order_);
    return mix.value();
  }

 private:
  friend class tensor_t;

  /// A status other than `success` comes with what is wrong.
  using verdict_t = std::pair<status_t, const char*>;
  static constexpr verdict_t passed{status_t::success, ""};

  /// No memory has as many elements, and the bytes of so many still fit 64 bits.
  static constexpr uint64_t too_many = uint64_t{1} << 59;
  static uint64_t times(uint64_t a, uint64_t b) { return b != 0 && a > too_many / b ? too_many : a * b; }

  bool has(tensor_layout_t flag) const { return layout_ & static_cast<uint16_t>(flag); }

  /// Checks the settings, and works out those that were left out.
  verdict_t complete() {
    if (size_.empty() && has(tensor_layout_t::oblique) && reserved_ > 0) size_ = {reserved_};
    const size_t rank = size_.size();
    if (rank == 0 || rank > ZENDNNL_MAX_RANK) return {status_t::memory_bad_size, "needs 1 to 8 sizes"};
    if (size_of(data_type_) == 0) return {status_t::memory_bad_meta, "has no known type"};
    if (aligned_size_.empty()) aligned_size_ = size_;
    if (base_index_.empty()) base_index_.resize(rank);
    if (!std::equal(size_.begin(), size_.end(), aligned_size_.begin(), aligned_size_.end(),
                    std::less_equal<>()))
      return {status_t::memory_bad_aligned_size, "needs an aligned size for each axis, of at least its size"};
    if (base_index_.size() != rank) return {status_t::memory_bad_base, "needs a base index for each axis"};
    if (aligned_size_ != size_) layout_ |= static_cast<uint16_t>(tensor_layout_t::aligned);

    const std::string letters("abcdefgh", rank);
    if (!order_.empty() && !std::is_permutation(order_.begin(), order_.end(), letters.begin(), letters.end()))
      return {status_t::memory_bad_order, "needs an order that has a letter for each axis"};
    if (!stride_.empty() && stride_.size() != rank)
      return {status_t::memory_bad_stride, "needs a stride for each axis"};
    if (order_.empty()) order_ = stride_.empty() ? letters : order_of_strides();
    if (stride_.empty()) stride_ = strides_of_order();
    if (!strides_follow_order())
      return {status_t::memory_bad_stride, "has strides that go against its order"};
    return measure();
  }

  std::vector<uint64_t> strides_of_order() const {
    std::vector<uint64_t> strides(size_.size());
    uint64_t span = 1;
    for (size_t place = size_.size(); place-- > 0;) {
      const size_t axis = order_.find(static_cast<char>('a' + place));
      strides[axis] = span;
      span = times(span, std::max<uint64_t>(aligned_size_[axis], 1));
    }
    return strides;
  }

  /// As in ZenDNN, broadcast axes count as the slowest, and of two with one stride that of size 1 as the
  /// faster.
  std::string order_of_strides() const {
    std::vector<size_t> axes(size_.size());
    std::iota(axes.begin(), axes.end(), size_t{0});
    std::string order(axes.size(), ' ');
    const auto moving =
        std::stable_partition(axes.begin(), axes.end(), [&](size_t axis) { return !stride_[axis]; });
    const auto key = [&](size_t axis) { return std::tuple(stride_[axis], aligned_size_[axis] != 1, axis); };
    std::sort(moving, axes.end(), [&](size_t a, size_t b) { return key(a) > key(b); });
    for (size_t place = 0; place < axes.size(); ++place) order[axes[place]] = static_cast<char>('a' + place);
    return order;
  }

  bool strides_follow_order() const {
    uint64_t least = 0;
    for (size_t place = size_.size(); place-- > 0;) {
      const size_t axis = order_.find(static_cast<char>('a' + place));
      if (size_[axis] <= 1 || stride_[axis] == 0) continue;
      if (stride_[axis] < std::exchange(least, stride_[axis])) return false;
    }
    return true;
  }

  verdict_t measure() {
    uint64_t span = 1, last = 0;
    nelem_ = 1;
    base_offset_ = 0;
    for (size_t axis = 0; axis < size_.size(); ++axis) {
      if (stride_[axis] == 0) continue;
      nelem_ = times(nelem_, size_[axis]);
      span = times(span, aligned_size_[axis]);
      base_offset_ += times(base_index_[axis], stride_[axis]);
      last += times(std::max<uint64_t>(size_[axis], 1) - 1, stride_[axis]);
    }
    reach_ = std::count(size_.begin(), size_.end(), 0) > 0 ? 0 : base_offset_ + last + 1;
    capacity_ = std::max({span, reach_, reserved_});
    if (has(tensor_layout_t::oblique) && reserved_ > 0) nelem_ = reserved_;
    if (capacity_ >= too_many) return {status_t::memory_bad_size, "is too large"};
    if (detail::has_nibbles(data_type_) && base_offset_ % 2 == 1)
      return {status_t::memory_bad_base, "starts inside a byte"};
    return passed;
  }

  std::vector<uint64_t> size_, aligned_size_, stride_, base_index_;
  std::string order_;
  data_type_t data_type_ = data_type_t::f32;
  uint16_t layout_ = 0;
  bool is_const_ = false;

  // These count elements.
  uint64_t nelem_ = 0;
  /// What `set_nelem` asked for.
  uint64_t reserved_ = 0;
  /// From the start of the storage to the first element, and to the end of the last.
  uint64_t base_offset_ = 0, reach_ = 0;
  /// What is allocated for it.
  uint64_t capacity_ = 0;
};

}  // namespace zendnnl::memory

namespace zendnnl::interface {
using memory::tensor_layout_t;
}  // namespace zendnnl::interface
