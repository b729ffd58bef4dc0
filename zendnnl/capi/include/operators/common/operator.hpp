/// @file
/// What the operators of the object API share.

#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "operator_context.hpp"

namespace zendnnl::ops {

/// Give it a context and `create` it, then bind its tensors and `execute` it. As in ZenDNN, its copies are
/// the same operator.
template <typename Operator, typename Context>
class operator_t {
 public:
  using self_type = Operator;
  using context_type = Context;

  operator_t() = default;
  // A move copies too, so that no operator is left without a state.
  operator_t(const operator_t&) = default;
  operator_t& operator=(const operator_t&) = default;

  Operator& set_name(std::string name) { return set(state_->name, std::move(name)); }
  std::string get_name() const { return state_->name; }
  bool is_unnamed_object() const { return state_->name == no_name; }

  /// It takes a copy. An operator that was created parts from its copies, and is created again.
  Operator& set_context(const Context& context) {
    if (!check()) return set(state_->context, context);
    state_ = std::make_shared<state_t>(*state_);
    state_->context = context;
    return create();
  }
  Context get_context() const { return state_->context; }

  /// `is_bad_object` says whether it failed.
  Operator& create() {
    Context& context = state_->context;
    if (!context.check())
      return set(state_->status,
                 detail::refuse(status_t::op_bad_context, "operator ", get_name(), " has no valid context"));
    // The context may have changed since it was checked.
    return set(state_->status, context.create().check() ? status_t::success : status_t::op_bad_context);
  }

  bool check() const { return state_->status == status_t::success; }
  bool is_bad_object() const { return !check(); }
  status_t get_last_status() const { return state_->status; }
  /// That of its context, and zero if it is not valid.
  size_t get_hash() const { return check() ? context().get_hash() : 0; }

  Operator& set_input(const std::string& name, const tensor_t& tensor) {
    return set(state_->inputs[name], tensor);
  }
  std::optional<tensor_t> get_input(const std::string& name) const { return detail::find(inputs(), name); }

  Operator& set_output(const std::string& name, const tensor_t& tensor) {
    return set(state_->outputs[name], tensor);
  }
  std::optional<tensor_t> get_output(const std::string& name) const { return detail::find(outputs(), name); }

  /// One of ZenDNN's names, which is a hint.
  Operator& set_forced_kernel(std::string name) { return set(state_->forced_kernel, std::move(name)); }
  std::string get_forced_kernel() const { return state_->forced_kernel; }

  /// It is kept, but every call is checked.
  Operator& set_validation(bool validates) { return set(state_->validates, validates); }
  bool get_validation() const { return state_->validates; }

  /// An operator holds nothing that is worth caching: it reads its parameters in every call.
  Operator& cache(bool) { return self(); }

  /// Computes the outputs. The tensors stay bound.
  status_t execute() {
    if (!check()) return detail::refuse(state_->status, "operator ", get_name(), " was not created");
    constexpr const char* kernels[] = {"",         "aocl",           "aocl_dlp", "aocl_dlp_blocked",
                                       "onednn",   "onednn_blocked", "native",   "fbgemm",
                                       "reference"};
    if (std::find(std::begin(kernels), std::end(kernels), state_->forced_kernel) == std::end(kernels)) {
      return detail::refuse(status_t::op_bad_forced_kernel,
                            "invalid forced kernel: expected one of ZenDNN's, found ", state_->forced_kernel);
    }
    for (const auto& [name, tensor] : outputs()) {
      if (tensor.get_const())
        return detail::refuse(status_t::op_bad_io, "invalid ", name, ": expected a tensor that is not const");
    }
    detail::call_t call(Operator::kind, context().most_threads(), [&](detail::fields_t& add) {
      add({{"name", get_name()}});
      for (const auto* tensors : {&inputs(), &outputs()}) {
        for (const auto& [name, tensor] : *tensors) add({{name.c_str(), tensor.tensor_info()}});
      }
    });
    return self().run(call);
  }

 protected:
  const Context& context() const { return state_->context; }
  const detail::tensors_t& inputs() const { return state_->inputs; }
  const detail::tensors_t& outputs() const { return state_->outputs; }

  bool has_tensors(std::initializer_list<const char*> names, const char* output) const {
    return detail::are_complete(inputs(), names) && detail::are_complete(outputs(), {output});
  }

  /// That of an input, which is absent if it was not bound.
  zendnnl_tensor view(const std::string& name) const {
    return inputs().count(name) ? inputs().at(name).view() : zendnnl_tensor{};
  }

 private:
  static constexpr const char* no_name = "unknown_object";

  struct state_t {
    status_t status = status_t::bad_object;
    std::string name = no_name;
    Context context;
    detail::tensors_t inputs, outputs;
    std::string forced_kernel;
    bool validates = true;
  };

  Operator& self() { return static_cast<Operator&>(*this); }

  template <typename Field>
  Operator& set(Field& field, Field value) {
    field = std::move(value);
    return self();
  }

  std::shared_ptr<state_t> state_ = std::make_shared<state_t>();
};

}  // namespace zendnnl::ops
