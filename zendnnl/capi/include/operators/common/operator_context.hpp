/// @file
/// The constants and the options of an operator.

#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../../memory/tensor.hpp"
#include "post_op.hpp"

namespace zendnnl::detail {

using tensors_t = std::map<std::string, tensor_t>;

inline std::optional<tensor_t> find(const tensors_t& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

/// Whether the tensors are all valid, and have these among them. If not, that is recorded.
inline bool are_complete(const tensors_t& tensors, std::initializer_list<const char*> names) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.check()) return fails(name.c_str(), "a tensor that was created", tensor.get_name());
  }
  for (const char* name : names) {
    if (!tensors.count(name)) return fails(name, "a tensor", "none");
  }
  return true;
}

}  // namespace zendnnl::detail

namespace zendnnl::ops {

/// Set its parameters and `create` it. It can be changed and created again, which does not affect the
/// operators that already have it.
template <typename Context>
class op_context_t : public hash_object_t {
 public:
  Context& set_param(const std::string& name, const tensor_t& tensor) { return set(params_[name], tensor); }
  std::optional<tensor_t> get_param(const std::string& name) const { return detail::find(params_, name); }

  /// Appends a post-op. The name of a binary one's operand gets a number, also in the caller's copy.
  Context& set_post_op(post_op_t& post_op) {
    const auto is_alike = [&](const post_op_t& other) { return other.type == post_op.type; };
    const std::string number = std::to_string(std::count_if(post_ops_.begin(), post_ops_.end(), is_alike));
    if (post_op.type == post_op_type_t::binary_add) post_op.binary_add_params.tensor_name += number;
    if (post_op.type == post_op_type_t::binary_mul) post_op.binary_mul_params.tensor_name += number;
    post_ops_.push_back(post_op);
    return self();
  }
  Context& set_post_op(const post_op_t& post_op) {
    post_op_t copy = post_op;
    return set_post_op(copy);
  }
  post_op_t get_post_op(uint32_t index) const {
    if (index >= post_ops_.size()) throw exception_t("there is no post-op " + std::to_string(index));
    return post_ops_[index];
  }
  const std::vector<post_op_t>& get_post_op() const { return post_ops_; }
  uint32_t get_post_op_count() const { return static_cast<uint32_t>(post_ops_.size()); }

  /// The most threads for a call. Until it is set there is no limit, though it reads as 1, as in ZenDNN.
  Context& set_core_count(uint32_t count) { return set(core_count_, {count}); }
  uint32_t get_core_count() const { return core_count_.value_or(1); }

  /// Sets the count to that of the cores. As in ZenDNN, no thread is bound to them.
  Context& set_core_binding(const std::vector<uint32_t>& cores) {
    set_core_count(static_cast<uint32_t>(cores.size()));
    return set(core_binding_, cores);
  }
  std::vector<uint32_t> get_core_binding() const { return core_binding_; }

  /// Checks the settings. `check` says whether they passed.
  Context& create() { return set(status_, self().is_complete() ? status_t::success : status_t::failure); }

  /// @cond
  zendnnl_tensor view(const char* name) const {
    return params_.count(name) ? params_.at(name).view() : zendnnl_tensor{};
  }
  const tensor_t& param(const char* name) const { return params_.at(name); }
  int32_t most_threads() const { return static_cast<int32_t>(core_count_.value_or(0)); }
  /// @endcond

 protected:
  template <typename Field>
  Context& set(Field& field, const Field& value) {
    field = value;
    return self();
  }

  void mix_settings(detail::hasher_t& mix) const override {
    for (const auto& [name, tensor] : params_) mix(name, tensor.hash());
    for (const post_op_t& post_op : post_ops_) {
      mix(post_op.type, post_op.elu_params.alpha, post_op.leaky_relu_params.nslope,
          post_op.swish_params.scale, post_op.clip_params.lower, post_op.clip_params.upper,
          post_op.binary_add_params.scale, post_op.binary_mul_params.scale);
    }
  }

  bool has_params(std::initializer_list<const char*> names) const {
    return detail::are_complete(params_, names);
  }

  bool has_no_post_ops() const {
    return post_ops_.empty() ||
           detail::fails("post-ops", "none, as only a matmul has them", post_ops_.size());
  }

 private:
  Context& self() { return static_cast<Context&>(*this); }

  detail::tensors_t params_;
  std::vector<post_op_t> post_ops_;
  std::optional<uint32_t> core_count_;
  std::vector<uint32_t> core_binding_;
};

}  // namespace zendnnl::ops
