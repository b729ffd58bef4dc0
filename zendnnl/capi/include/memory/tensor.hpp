/// @file
/// The tensors of the object API.

#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../common/hash_object.hpp"
#include "tensor_storage.hpp"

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

enum class quant_type_t : uint8_t { none, uniform, nonuniform };
enum class quant_subtype_t : uint8_t { none, symmetric, asymmetric };
enum class quant_granularity_t : uint8_t { none, tensor, channel, group };

/// Set its sizes, type and storage, and `create` it. After that only its name and its elements change. Copies
/// share the storage.
class tensor_t final : public hash_object_t {
 public:
  using index_type = uint64_t;
  using index_vec_type = std::vector<index_type>;

  tensor_t& set_size(index_vec_type value) { return set(size_, std::move(value)); }
  index_vec_type get_size() const { return size_; }
  index_type get_size(uint32_t axis) const { return pick(size_, axis); }
  uint32_t get_dim() const { return static_cast<uint32_t>(size_.size()); }

  /// The sizes of the whole that this is a part of.
  tensor_t& set_aligned_size(index_vec_type value) { return set(aligned_size_, std::move(value)); }
  index_vec_type get_aligned_size() const { return aligned_size_; }
  index_type get_aligned_size(uint32_t axis) const { return pick(aligned_size_, axis); }

  /// By default they follow from the aligned sizes and the order.
  tensor_t& set_stride(index_vec_type value) { return set(stride_, std::move(value)); }
  index_vec_type get_stride() const { return stride_; }
  index_type get_stride(uint32_t axis) const { return pick(stride_, axis); }

  /// Where in the storage the first element is.
  tensor_t& set_base_index(index_vec_type value) { return set(base_index_, std::move(value)); }
  index_vec_type get_base_index() const { return base_index_; }

  /// The axes from the slowest to the fastest, as letters: "ba" is a transposed matrix.
  tensor_t& set_order(std::string value) { return set(order_, std::move(value)); }
  std::string get_order() const { return order_; }

  tensor_t& set_data_type(data_type_t value) { return set(data_type_, std::move(value)); }
  data_type_t get_data_type() const { return data_type_; }
  tensor_t& set_const(bool value) { return set(is_const_, std::move(value)); }
  bool get_const() const { return is_const_; }

  /// The elements of the storage. By default, those that the aligned sizes cover.
  tensor_t& set_nelem(uint64_t value) { return set(nelem_, std::move(value)); }
  uint64_t get_nelem() const { return nelem_; }

  tensor_t& set_layout(tensor_layout_t flag) { return set_layout(static_cast<uint16_t>(flag)); }
  tensor_t& set_layout(uint16_t flags) { return set(layout_, flags); }
  uint16_t get_layout() const { return layout_; }

  tensor_t& set_name(std::string name) {
    name_ = std::move(name);
    return *this;
  }
  std::string get_name() const { return name_; }

  /// Has `create` allocate zeros.
  tensor_t& set_storage(uint32_t alignment = 64) { return set(storage_, {}).set(alignment_, {alignment}); }
  tensor_t& set_storage(uint32_t alignment, uint64_t nelem) {
    return set_storage(alignment).set_nelem(nelem);
  }
  /// Borrows memory.
  tensor_t& set_storage(void* data, uint64_t bytes) {
    return set(storage_, std::make_shared<tensor_storage_t>(data, bytes));
  }
  /// Shares that of another tensor.
  tensor_t& set_storage(const tensor_t& other) { return set(storage_, other.storage_); }

  tensor_t& set_quant_scale(const tensor_t& scale) {
    return set(scale_, std::make_shared<const tensor_t>(scale));
  }
  tensor_t& set_quant_zero_point(const tensor_t& zero) {
    return set(zero_, std::make_shared<const tensor_t>(zero));
  }

  /// Checks the settings. `check` says whether they passed.
  tensor_t& create() {
    if (!check()) status_ = complete();
    return *this;
  }

  /// Forgets everything.
  void reset() { *this = tensor_t(); }

  bool is_transposed() const {
    const size_t rank = stride_.size();
    return rank >= 2 && rank == size_.size() &&
           (stride_[rank - 1] != 1 || (stride_[rank - 2] == 1 && size_[rank - 1] > 1));
  }
  bool is_quantized() const { return scale_ != nullptr; }
  quant_type_t get_quant_type() const { return scale_ ? quant_type_t::uniform : quant_type_t::none; }
  quant_subtype_t get_quant_subtype() const {
    return !scale_ ? quant_subtype_t::none : zero_ ? quant_subtype_t::asymmetric : quant_subtype_t::symmetric;
  }
  index_vec_type get_quant_scale_size() const { return scale().size_; }
  index_vec_type get_quant_scale_stride() const { return scale().stride_; }
  index_vec_type get_quant_scale_block_size() const { return block_size(scale()); }
  data_type_t get_quant_scale_data_type() const { return scale().data_type_; }
  const void* get_quant_scale_raw_handle_const() const { return scale().get_raw_handle_const(); }
  index_vec_type get_quant_zero_size() const { return zero().size_; }
  index_vec_type get_quant_zero_stride() const { return zero().stride_; }
  index_vec_type get_quant_zero_block_size() const { return block_size(zero()); }
  data_type_t get_quant_zero_data_type() const { return zero().data_type_; }
  const void* get_quant_zero_raw_handle_const() const { return zero().get_raw_handle_const(); }

  /// The place of an element in the storage.
  uint64_t compute_offset(const index_vec_type& index) const {
    require(check() && index.size() == size_.size(), "has no such element");
    uint64_t offset = base_offset_;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      require(index[axis] < size_[axis], "has no such element");
      offset += index[axis] * stride_[axis];
    }
    return offset;
  }

  /// What an element stands for.
  float at(const index_vec_type& index) const {
    require(!is_blocked(), "is blocked, so its elements have no places");
    const float stored = read(compute_offset(index));
    return (stored - (zero_ ? covering(*zero_, index) : 0)) * (scale_ ? covering(*scale_, index) : 1);
  }

  uint64_t get_buffer_sz_bytes() const { return storage_ ? storage_->bytes() : 0; }
  uint32_t get_storage_count() const { return static_cast<uint32_t>(storage_.use_count()); }

  /// The start of the storage.
  const void* get_raw_handle_const() const {
    require(check(), "was not created");
    return storage_->data();
  }
  void* get_raw_handle_unsafe() const {
    require(!is_const_, "is const");
    return const_cast<void*>(get_raw_handle_const());
  }

  /// Its name, sizes and type.
  std::string tensor_info() const {
    std::string sizes;
    for (const index_type size : size_) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
    return name_ + "[" + sizes + "]:" + dtype_info(data_type_);
  }

  /// @cond
  bool is_blocked() const { return (layout_ & 0xf0) != 0; }
  zendnnl_tensor view() const {
    if (!check()) return {};
    zendnnl_tensor tensor = detail::view(static_cast<const char*>(storage_->data()) + bytes_for(base_offset_),
                                         data_type_, size_, stride_);
    // To the C API, no strides at all would mean dense.
    if (std::all_of(stride_.begin(), stride_.end(), [](index_type stride) { return stride == 0; }))
      std::fill_n(tensor.shape, size_.size(), 1);
    return tensor;
  }
  zendnnl_tensor scale_view() const { return scale_ ? scale_->view() : zendnnl_tensor{}; }
  zendnnl_tensor zero_view() const { return zero_ ? zero_->view() : zendnnl_tensor{}; }
  /// @endcond

 private:
  /// No memory has as many elements, and the bytes of so many still fit 64 bits.
  static constexpr uint64_t too_many = uint64_t{1} << 59;

  template <typename Field>
  tensor_t& set(Field& field, Field value) {
    if (!check()) field = std::move(value);
    return *this;
  }

  void require(bool condition, const char* fault) const {
    if (!condition) throw exception_t("tensor " + name_ + " " + fault);
  }

  index_type pick(const index_vec_type& values, uint32_t axis) const {
    require(axis < values.size(), "has no such axis");
    return values[axis];
  }

  const tensor_t& scale() const {
    require(scale_ != nullptr, "has no scale");
    return *scale_;
  }

  const tensor_t& zero() const {
    require(zero_ != nullptr, "has no zero point");
    return *zero_;
  }

  bool has_nibbles() const { return data_type_ == data_type_t::s4 || data_type_ == data_type_t::u4; }
  uint64_t bytes_for(uint64_t count) const {
    return has_nibbles() ? (count + 1) / 2 : count * size_of(data_type_);
  }
  static uint64_t times(uint64_t a, uint64_t b) { return b != 0 && a > too_many / b ? too_many : a * b; }

  /// The size of a table along one of this tensor's axes. They are matched from the last.
  index_type entries(const tensor_t& table, size_t axis) const {
    const size_t from_end = size_.size() - axis;
    return from_end <= table.size_.size() ? table.size_[table.size_.size() - from_end] : 1;
  }

  index_vec_type block_size(const tensor_t& table) const {
    index_vec_type block = size_;
    for (size_t axis = 0; axis < block.size(); ++axis)
      block[axis] /= std::max<index_type>(entries(table, axis), 1);
    return block;
  }

  float covering(const tensor_t& table, const index_vec_type& index) const {
    const index_vec_type block = block_size(table);
    index_vec_type place(table.size_.size());
    for (size_t back = 1; back <= std::min(place.size(), index.size()); ++back) {
      place[place.size() - back] =
          index[index.size() - back] / std::max<index_type>(block[block.size() - back], 1);
    }
    return table.at(place);
  }

  template <typename Element>
  Element element(uint64_t offset) const {
    Element value;
    std::memcpy(static_cast<void*>(&value),
                static_cast<const char*>(storage_->data()) + offset * sizeof value, sizeof value);
    return value;
  }

  float read(uint64_t offset) const {
    const auto nibble = [&] { return element<uint8_t>(offset / 2) >> offset % 2 * 4 & 0xf; };
    switch (data_type_) {
      case data_type_t::f16:
        return element<float16_t>(offset);
      case data_type_t::bf16:
        return element<bfloat16_t>(offset);
      case data_type_t::s32:
        return static_cast<float>(element<int32_t>(offset));
      case data_type_t::s64:
        return static_cast<float>(element<int64_t>(offset));
      case data_type_t::s16:
        return element<int16_t>(offset);
      case data_type_t::s8:
        return element<int8_t>(offset);
      case data_type_t::s4:
        return static_cast<float>((nibble() ^ 8) - 8);
      case data_type_t::u32:
        return static_cast<float>(element<uint32_t>(offset));
      case data_type_t::u16:
        return element<uint16_t>(offset);
      case data_type_t::u8:
        return element<uint8_t>(offset);
      case data_type_t::u4:
        return static_cast<float>(nibble());
      default:
        return element<float>(offset);
    }
  }

  status_t refuse(status_t status, const char* fault) const {
    return detail::refuse(status, "tensor ", name_, " ", fault);
  }

  /// Works out the strides, and the elements from the start of the storage to the last one.
  status_t lay_out(uint64_t& reach) {
    const size_t rank = size_.size();
    if (rank == 0 || rank > ZENDNNL_MAX_RANK) return refuse(status_t::memory_bad_size, "needs 1 to 8 sizes");
    if (size_of(data_type_) == 0) return refuse(status_t::memory_bad_meta, "has no known type");
    const std::string letters("abcdefgh", rank);
    if (aligned_size_.empty()) aligned_size_ = size_;
    if (base_index_.empty()) base_index_.resize(rank);
    if (order_.empty()) order_ = letters;
    if (aligned_size_.size() != rank)
      return refuse(status_t::memory_bad_aligned_size, "needs an aligned size for each axis");
    if (base_index_.size() != rank)
      return refuse(status_t::memory_bad_base, "needs a base index for each axis");
    if (!std::is_permutation(order_.begin(), order_.end(), letters.begin(), letters.end())) {
      return refuse(status_t::memory_bad_order, "needs an order that has a letter for each axis");
    }

    const bool has_strides = !stride_.empty();
    if (has_strides && stride_.size() != rank)
      return refuse(status_t::memory_bad_stride, "needs a stride for each axis");
    stride_.resize(rank);
    uint64_t span = 1, last = 0;
    base_offset_ = 0;
    for (auto letter = order_.rbegin(); letter != order_.rend(); ++letter) {
      const auto axis = static_cast<size_t>(*letter - 'a');
      if (!has_strides && aligned_size_[axis] < size_[axis])
        return refuse(status_t::memory_bad_aligned_size, "has an aligned size below its size");
      if (!has_strides) stride_[axis] = span;
      span = times(span, stride_[axis] == 0 ? 1 : aligned_size_[axis]);
      base_offset_ += times(base_index_[axis], stride_[axis]);
      last += times(std::max<index_type>(size_[axis], 1) - 1, stride_[axis]);
      if (stride_[axis] == 0 && size_[axis] > 1) layout_ |= static_cast<uint16_t>(tensor_layout_t::broadcast);
    }
    if (has_nibbles() && base_offset_ % 2 == 1)
      return refuse(status_t::memory_bad_base, "starts inside a byte");
    reach = std::count(size_.begin(), size_.end(), 0) > 0 ? 0 : base_offset_ + last + 1;
    if (nelem_ == 0) nelem_ = std::max(span, reach);
    return std::max(reach, nelem_) < too_many ? status_t::success
                                              : refuse(status_t::memory_bad_size, "is too large");
  }

  status_t complete() {
    uint64_t reach = 0;
    if (const status_t status = lay_out(reach); status != status_t::success) return status;
    if ((scale_ && !scale_->check()) || (zero_ && !zero_->check()))
      return refuse(status_t::memory_bad_quant, "has a scale or a zero point that is not valid");
    if (!storage_ && alignment_) {
      if (*alignment_ & (*alignment_ - 1))
        return refuse(status_t::memory_bad_storage, "needs an alignment that is a power of two");
      size_t packed = 0;
      const zendnnl_tensor outline = detail::view(nullptr, data_type_, size_);
      if (is_blocked()) zendnnl_prepack_size(nullptr, &outline, &packed);
      storage_ = std::make_shared<tensor_storage_t>(std::max<uint64_t>(bytes_for(nelem_), packed),
                                                    std::max<uint64_t>(*alignment_, 64));
    }
    if (!storage_ || (reach > 0 && !storage_->data()))
      return refuse(status_t::memory_bad_storage, "has no storage");
    if (storage_->bytes() < bytes_for(reach))
      return refuse(status_t::memory_bad_storage, "does not fit its storage");

    if (aligned_size_ != size_) layout_ |= static_cast<uint16_t>(tensor_layout_t::aligned);
    if (is_transposed()) layout_ |= static_cast<uint16_t>(tensor_layout_t::transpose);
    if (scale_) layout_ |= static_cast<uint16_t>(tensor_layout_t::quantized);
    for (size_t axis = 0; axis < size_.size(); ++axis) mix_into_hash(size_[axis], stride_[axis]);
    mix_into_hash(data_type_, layout_, base_offset_, storage_->data());
    return status_t::success;
  }

  index_vec_type size_, aligned_size_, stride_, base_index_;
  std::string order_;
  std::string name_ = "unknown tensor";
  data_type_t data_type_ = data_type_t::f32;
  uint16_t layout_ = 0;
  bool is_const_ = false;
  uint64_t nelem_ = 0;
  uint64_t base_offset_ = 0;
  std::optional<uint32_t> alignment_;
  std::shared_ptr<tensor_storage_t> storage_;
  std::shared_ptr<const tensor_t> scale_, zero_;
};

}  // namespace zendnnl::memory
