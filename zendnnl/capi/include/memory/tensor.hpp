/// @file
/// The tensors of the object API.

#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../common/hash_object.hpp"
#include "tensor_options.hpp"
#include "tensor_quant.hpp"
#include "tensor_storage.hpp"

namespace zendnnl::memory {

/// Set its sizes, type and storage, and `create` it. After that it can still be renamed, be made const, and
/// take the storage of another; as in ZenDNN, the other setters then change nothing. Copies share the
/// storage.
class tensor_t final : public hash_object_t {
 public:
  using index_type = uint64_t;
  using index_vec_type = std::vector<index_type>;

  tensor_t() = default;
  tensor_t(const tensor_t&) = default;
  tensor_t& operator=(const tensor_t&) = default;
  /// A move resets its source.
  tensor_t(tensor_t&& other) : hash_object_t() { *this = std::move(other); }
  tensor_t& operator=(tensor_t&& other) {
    if (this == &other) return *this;
    status_ = std::exchange(other.status_, status_t::bad_hash_object);
    option_ = std::exchange(other.option_, {});
    alignment_ = std::exchange(other.alignment_, std::nullopt);
    storage_ = std::move(other.storage_);
    scale_ = std::move(other.scale_);
    zero_ = std::move(other.zero_);
    name_ = other.name_;
    return *this;
  }

  tensor_t& set_size(index_vec_type value) { return set("size", option_.size_, std::move(value)); }
  index_vec_type get_size() const { return option_.size_; }
  index_type get_size(uint32_t axis) const { return pick(option_.size_, axis); }
  uint32_t get_dim() const { return static_cast<uint32_t>(option_.size_.size()); }

  /// The sizes of the whole that this is a part of.
  tensor_t& set_aligned_size(index_vec_type value) {
    return set("aligned size", option_.aligned_size_, std::move(value));
  }
  index_vec_type get_aligned_size() const { return option_.aligned_size_; }
  index_type get_aligned_size(uint32_t axis) const { return pick(option_.aligned_size_, axis); }

  /// By default they follow from the aligned sizes and the order.
  tensor_t& set_stride(index_vec_type value) { return set("stride", option_.stride_, std::move(value)); }
  index_vec_type get_stride() const { return option_.stride_; }
  index_type get_stride(uint32_t axis) const { return pick(option_.stride_, axis); }

  /// Where in the storage the first element is.
  tensor_t& set_base_index(index_vec_type value) {
    return set("base index", option_.base_index_, std::move(value));
  }
  index_vec_type get_base_index() const { return option_.base_index_; }

  /// A letter for each axis, which is 'a' for the slowest in memory: "ba" is a transposed matrix, and with
  /// "bca" the middle axis runs fastest. By default it follows from the strides.
  tensor_t& set_order(std::string value) { return set("order", option_.order_, std::move(value)); }
  std::string get_order() const { return option_.order_; }

  tensor_t& set_data_type(data_type_t value) { return set("type", option_.data_type_, value); }
  data_type_t get_data_type() const { return option_.data_type_; }

  tensor_t& set_const(bool value) {
    option_.is_const_ = value;
    return *this;
  }
  bool get_const() const { return option_.is_const_; }

  /// Has `create` allocate at least this many elements, unless it is given storage.
  tensor_t& set_nelem(uint64_t value) {
    if (is_fixed("number of elements")) return *this;
    option_.nelem_ = option_.reserved_ = value;
    if (!alignment_) alignment_ = 0;
    return *this;
  }
  /// Padding does not count, nor do the repeats along a broadcast axis.
  uint64_t get_nelem() const { return option_.nelem_; }

  /// Adds to the flags that it has. `create` adds `aligned` if there is padding.
  tensor_t& set_layout(tensor_layout_t flag) { return set_layout(static_cast<uint16_t>(flag)); }
  tensor_t& set_layout(uint16_t flags) {
    return set("layout", option_.layout_, static_cast<uint16_t>(option_.layout_ | flags));
  }
  uint16_t get_layout() const { return option_.layout_; }

  tensor_t& set_tensor_option(const tensor_option_t& value) {
    if (!is_fixed("options")) option_ = value;
    return *this;
  }
  tensor_option_t& get_tensor_option() { return option_; }
  const tensor_option_t& get_tensor_option() const { return option_; }

  tensor_t& set_name(std::string name) {
    name_ = std::move(name);
    return *this;
  }
  std::string get_name() const { return name_; }

  /// Has `create` allocate zeros. With an alignment, their bytes are a multiple of it.
  tensor_t& set_storage(uint32_t alignment = 0) {
    if (is_fixed("storage")) return *this;
    storage_.reset();
    alignment_ = alignment;
    return *this;
  }
  tensor_t& set_storage(uint32_t alignment, uint64_t nelem) {
    return set_storage(alignment).set_nelem(nelem);
  }
  /// Borrows memory.
  tensor_t& set_storage(void* data, uint64_t bytes) {
    return set("storage", storage_, std::make_shared<tensor_storage_t>(data, bytes));
  }
  /// Shares that of another tensor. One that was created stays valid only if it fits there.
  tensor_t& set_storage(const tensor_t& other) {
    storage_ = other.storage_;
    alignment_.reset();
    if (check()) status_ = check_storage();
    return *this;
  }

  tensor_t& set_quant_scale(const tensor_t& scale) {
    return set("scale", scale_, std::make_shared<const tensor_t>(scale));
  }
  tensor_t& set_quant_zero_point(const tensor_t& zero) {
    return set("zero point", zero_, std::make_shared<const tensor_t>(zero));
  }

  /// Checks the settings. `check` says whether they passed.
  tensor_t& create() {
    if (check()) return *this;
    // What was worked out for a tensor that fails must not count as a setting when it is mended.
    tensor_t created = *this;
    status_ = created.status_ = created.complete();
    if (check()) *this = std::move(created);
    return *this;
  }

  /// Forgets everything but its name.
  void reset() { *this = tensor_t().set_name(name_); }

  /// Whether its last two axes are anything but rows of neighbours.
  bool is_transposed() const {
    const auto &sizes = option_.size_, &strides = option_.stride_;
    if (strides.size() < 2 || strides.size() != sizes.size()) return false;
    const index_type row_stride = strides[strides.size() - 2];
    return strides.back() != 1 || (row_stride != 0 && row_stride < sizes.back());
  }

  bool is_quantized() const { return scale_ || zero_; }
  quant_type_t get_quant_type() const { return is_quantized() ? quant_type_t::uniform : quant_type_t::none; }
  quant_subtype_t get_quant_subtype() const {
    return zero_ ? quant_subtype_t::asymmetric : scale_ ? quant_subtype_t::symmetric : quant_subtype_t::none;
  }

  // Where there is no such table, these give an empty list, `none`, zero or null. An index is that of an
  // element of this tensor.
  index_vec_type get_quant_scale_size() const { return scale_ ? scale_->get_size() : index_vec_type(); }
  index_vec_type get_quant_scale_stride() const { return scale_ ? scale_->get_stride() : index_vec_type(); }
  index_vec_type get_quant_scale_block_size() const {
    return scale_ ? block_size(*scale_) : index_vec_type();
  }
  data_type_t get_quant_scale_data_type() const {
    return scale_ ? scale_->get_data_type() : data_type_t::none;
  }
  uint64_t compute_quant_scale_offset(const index_vec_type& index) const {
    return scale_ ? scale_->compute_offset(place_in(*scale_, index)) : 0;
  }
  const void* get_quant_scale_raw_handle_const() const {
    return scale_ ? scale_->get_raw_handle_const() : nullptr;
  }
  const void* get_quant_scale_raw_handle_const(const index_vec_type& index) const {
    return scale_ ? scale_->get_raw_handle_const(place_in(*scale_, index)) : nullptr;
  }
  index_vec_type get_quant_zero_size() const { return zero_ ? zero_->get_size() : index_vec_type(); }
  index_vec_type get_quant_zero_stride() const { return zero_ ? zero_->get_stride() : index_vec_type(); }
  index_vec_type get_quant_zero_block_size() const { return zero_ ? block_size(*zero_) : index_vec_type(); }
  data_type_t get_quant_zero_data_type() const { return zero_ ? zero_->get_data_type() : data_type_t::none; }
  uint64_t compute_quant_zero_offset(const index_vec_type& index) const {
    return zero_ ? zero_->compute_offset(place_in(*zero_, index)) : 0;
  }
  const void* get_quant_zero_raw_handle_const() const {
    return zero_ ? zero_->get_raw_handle_const() : nullptr;
  }
  const void* get_quant_zero_raw_handle_const(const index_vec_type& index) const {
    return zero_ ? zero_->get_raw_handle_const(place_in(*zero_, index)) : nullptr;
  }

  /// The place of an element in the storage. Axes that the index leaves out at its end count as zero.
  uint64_t compute_offset(const index_vec_type& index) const {
    require(check() && index.size() <= option_.size_.size(), "has no such element");
    uint64_t offset = option_.base_offset_;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      require(index[axis] < option_.size_[axis], "has no such element");
      offset += index[axis] * option_.stride_[axis];
    }
    require(offset < option_.reach_, "has no such element");
    return offset;
  }

  /// An element as it is stored, with no scale or zero point applied.
  float at(const index_vec_type& index) const {
    return read_and_cast<float>(get_raw_handle_const(), option_.data_type_, plain_offset(index));
  }

  uint64_t get_buffer_sz_bytes() const { return storage_ ? storage_->bytes() : 0; }
  uint32_t get_storage_count() const { return storage_ ? static_cast<uint32_t>(storage_.use_count()) : 1; }

  /// The start of the storage.
  const void* get_raw_handle_const() const {
    require(check(), "was not created");
    return storage_->data();
  }
  void* get_raw_handle_unsafe() const { return writable(get_raw_handle_const()); }

  /// An element, or for 4 bits its byte.
  const void* get_raw_handle_const(const index_vec_type& index) const {
    return address_of(plain_offset(index));
  }
  void* get_raw_handle_unsafe(const index_vec_type& index) const {
    return writable(get_raw_handle_const(index));
  }

  /// Its name, sizes, type, order and tables, as ZenDNN writes them.
  std::string tensor_info() const {
    const auto table = [](const char* label, const auto& tensor) {
      return tensor
                 ? detail::join(label, '(', dtype_info(tensor->get_data_type()), ":[", tensor->sizes(), "]):")
                 : "";
    };
    return detail::join(name_, get_dim() == 1 ? "[1," : "[", sizes(), "]:", dtype_info(option_.data_type_),
                        ':', option_.order_, ':', table("scale", scale_), table("zp", zero_));
  }

  /// @cond
  bool is_blocked() const { return (option_.layout_ & 0xf0) != 0; }
  bool borrows_storage() const { return storage_ && storage_->is_borrowed(); }
  zendnnl_tensor view() const {
    if (!check()) return {};
    const auto &sizes = option_.size_, &strides = option_.stride_;
    zendnnl_tensor tensor =
        detail::view(address_of(option_.base_offset_), option_.data_type_, sizes, strides);
    // To the C API, no strides at all would mean dense.
    if (std::all_of(strides.begin(), strides.end(), [](index_type stride) { return stride == 0; }))
      std::fill_n(tensor.shape, sizes.size(), 1);
    return tensor;
  }
  zendnnl_tensor scale_view() const { return scale_ ? scale_->view() : zendnnl_tensor{}; }
  zendnnl_tensor zero_view() const { return zero_ ? zero_->view() : zendnnl_tensor{}; }
  /// @endcond

 private:
  void mix_settings(detail::hasher_t& mix) const override {
    mix(option_.hash(), storage_->data(), storage_->bytes(), scale_ ? scale_->hash() : 0,
        zero_ ? zero_->hash() : 0);
  }

  bool is_fixed(const char* setting) const {
    if (check()) apilog_warning("tensor ", name_, " keeps its ", setting, ", as it was already created");
    return check();
  }

  template <typename Field>
  tensor_t& set(const char* setting, Field& field, Field value) {
    if (field != value && !is_fixed(setting)) field = std::move(value);
    return *this;
  }

  void require(bool condition, const char* fault) const {
    if (!condition) throw exception_t("tensor " + name_ + " " + fault);
  }

  index_type pick(const index_vec_type& values, uint32_t axis) const {
    require(axis < values.size(), "has no such axis");
    return values[axis];
  }

  std::string sizes() const {
    std::string text;
    for (const index_type size : option_.size_) text += (text.empty() ? "" : ",") + std::to_string(size);
    return text;
  }

  uint64_t plain_offset(const index_vec_type& index) const {
    require(!is_blocked(), "is blocked, so its elements have no places");
    return compute_offset(index);
  }

  const void* address_of(uint64_t offset) const {
    const data_type_t type = option_.data_type_;
    return static_cast<const char*>(storage_->data()) +
           (detail::has_nibbles(type) ? offset / 2 : offset * size_of(type));
  }

  void* writable(const void* address) const {
    require(!option_.is_const_, "is const");
    return const_cast<void*>(address);
  }

  /// The elements that share an entry of a table, along each axis. The axes are matched from the last.
  index_vec_type block_size(const tensor_t& table) const {
    index_vec_type block = option_.size_;
    const index_vec_type& entries = table.option_.size_;
    for (size_t back = 1; back <= std::min(block.size(), entries.size()); ++back)
      block[block.size() - back] /= std::max<index_type>(entries[entries.size() - back], 1);
    return block;
  }

  index_vec_type place_in(const tensor_t& table, const index_vec_type& index) const {
    require(index.size() == get_dim(), "has no such element");
    const index_vec_type block = block_size(table);
    index_vec_type place(table.get_dim());
    for (size_t back = 1; back <= std::min(place.size(), index.size()); ++back) {
      place[place.size() - back] =
          index[index.size() - back] / std::max<index_type>(block[block.size() - back], 1);
    }
    return place;
  }

  status_t refuse(status_t status, const char* fault) const {
    return detail::refuse(status, "tensor ", name_, " ", fault);
  }

  status_t complete() {
    if (const auto [status, fault] = option_.complete(); status != status_t::success)
      return refuse(status, fault);
    if ((scale_ && !scale_->check()) || (zero_ && !zero_->check()))
      return refuse(status_t::memory_bad_quant, "has a scale or a zero point that is not valid");
    if (!storage_ && alignment_) {
      const uint64_t unit = std::max<uint64_t>(*alignment_, 1);
      if (unit & (unit - 1))
        return refuse(status_t::memory_bad_storage, "needs an alignment that is a power of two");
      size_t packed = 0;
      const zendnnl_tensor outline = detail::view(nullptr, option_.data_type_, option_.size_);
      if (is_blocked()) zendnnl_prepack_size(nullptr, &outline, &packed);
      const uint64_t bytes =
          std::max<uint64_t>(detail::bytes_for(option_.data_type_, option_.capacity_), packed);
      storage_ =
          std::make_shared<tensor_storage_t>((bytes + unit - 1) / unit * unit, std::max<uint64_t>(unit, 64));
    }
    return check_storage();
  }

  status_t check_storage() const {
    if (!storage_ || (option_.reach_ > 0 && !storage_->data()))
      return refuse(status_t::memory_bad_storage, "has no storage");
    if (storage_->bytes() < detail::bytes_for(option_.data_type_, option_.reach_))
      return refuse(status_t::memory_bad_storage, "does not fit its storage");
    return status_t::success;
  }

  tensor_option_t option_;
  std::string name_ = "unknown tensor";
  /// Present if `create` is to allocate.
  std::optional<uint32_t> alignment_;
  std::shared_ptr<tensor_storage_t> storage_;
  std::shared_ptr<const tensor_t> scale_, zero_;
};

}  // namespace zendnnl::memory

namespace zendnnl::interface {
using memory::tensor_t;
}  // namespace zendnnl::interface
