/// @file
/// What the operators of the object API share.

#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "operator_context.hpp"

namespace zendnnl::ops {

/// Give it a context and `create` it, then bind its tensors and `execute` it.
template <typename Operator, typename Context>
class operator_t : public hash_object_t {
 public:
  Operator& set_name(std::string name) { return set(name_, std::move(name)); }
  std::string get_name() const { return name_; }

  Operator& set_context(const Context& context) { return check() ? self() : set(context_, context); }
  Context get_context() const { return context_; }

  /// `is_bad_object` says whether it failed.
  Operator& create() {
    if (check()) return self();
    status_ = context_.check()
                  ? status_t::success
                  : detail::refuse(status_t::op_bad_context, "operator ", name_, " has no valid context");
    mix_into_hash(context_.get_hash());
    return self();
  }

  Operator& set_input(const std::string& name, const tensor_t& tensor) { return set(inputs_[name], tensor); }
  std::optional<tensor_t> get_input(const std::string& name) const { return detail::find(inputs_, name); }

  Operator& set_output(const std::string& name, const tensor_t& tensor) {
    return set(outputs_[name], tensor);
  }
  std::optional<tensor_t> get_output(const std::string& name) const { return detail::find(outputs_, name); }

  /// One of ZenDNN's names, which is a hint.
  Operator& set_forced_kernel(std::string name) { return set(forced_kernel_, std::move(name)); }
  std::string get_forced_kernel() const { return forced_kernel_; }

  /// It is kept, but every call is checked.
  Operator& set_validation(bool validates) { return set(validates_, validates); }
  bool get_validation() const { return validates_; }

  /// With false, the weights are kept out of the cache.
  Operator& cache(bool caches) { return set(caches_, caches); }

  /// Computes the outputs. The tensors stay bound.
  status_t execute() {
    if (!check()) return detail::refuse(status_, "operator ", name_, " was not created");
    constexpr const char* kernels[] = {"",         "aocl",           "aocl_dlp", "aocl_dlp_blocked",
                                       "onednn",   "onednn_blocked", "native",   "fbgemm",
                                       "reference"};
    if (std::find(std::begin(kernels), std::end(kernels), forced_kernel_) == std::end(kernels)) {
      return detail::refuse(status_t::op_bad_forced_kernel,
                            "invalid forced kernel: expected one of ZenDNN's, found ", forced_kernel_);
    }
    for (const auto& [name, tensor] : outputs_) {
      if (tensor.get_const())
        return detail::refuse(status_t::op_bad_io, "invalid ", name, ": expected a tensor that is not const");
    }
    const detail::call_t call(Operator::kind, static_cast<int32_t>(context_.get_core_count()),
                              [&](detail::fields_t& add) {
                                add({{"name", name_}});
                                for (const auto* tensors : {&inputs_, &outputs_}) {
                                  for (const auto& [name, tensor] : *tensors)
                                    add({{name.c_str(), tensor.tensor_info()}});
                                }
                              });
    return self().run(call);
  }

 protected:
  bool has_tensors(std::initializer_list<const char*> inputs, const char* output) const {
    return detail::are_complete(inputs_, inputs) && detail::are_complete(outputs_, {output});
  }

  /// That of an input, which is absent if it was not bound.
  zendnnl_tensor view(const std::string& name) const {
    return inputs_.count(name) ? inputs_.at(name).view() : zendnnl_tensor{};
  }

  Context context_;
  detail::tensors_t inputs_, outputs_;
  std::string forced_kernel_;
  bool caches_ = true;

 private:
  Operator& self() { return static_cast<Operator&>(*this); }

  template <typename Field>
  Operator& set(Field& field, Field value) {
    field = std::move(value);
    return self();
  }

  std::string name_ = "unknown operator";
  bool validates_ = true;
};

}  // namespace zendnnl::ops
