// A matmul as llama.cpp computes it, with the weights repacked where ggml has a faster layout.

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "call.h"

namespace {

struct Product {
  ggml_context_ptr context{ggml_init({1 << 20, nullptr, true})};
  ggml_backend_buffer_ptr weights;
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_threadpool_params one_thread = ggml_threadpool_params_default(1);
  std::unique_ptr<ggml_threadpool, decltype(&ggml_threadpool_free)> pool{ggml_threadpool_new(&one_thread),
                                                                         ggml_threadpool_free};
  ggml_cplan plan;
  std::vector<uint8_t> scratch;
};

// The layouts for weights, in llama.cpp's order of preference.
std::vector<ggml_backend_buffer_type_t> Layouts(ggml_backend_dev_t cpu) {
  const auto extra = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  std::vector<ggml_backend_buffer_type_t> layouts;
  for (auto* layout = extra(cpu); *layout; ++layout) layouts.push_back(*layout);
  layouts.push_back(ggml_backend_cpu_buffer_type());
  return layouts;
}

}  // namespace

Call Prepare(const Problem& problem) {
  const std::map<std::string, ggml_type> types = {{"f32", GGML_TYPE_F32},
                                                  {"bf16", GGML_TYPE_BF16},
                                                  {"f16", GGML_TYPE_F16},
                                                  {"q8_0", GGML_TYPE_Q8_0},
                                                  {"w4a8", GGML_TYPE_Q4_0}};
  if (!types.count(problem.kind)) return {};
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const auto product = std::make_shared<Product>();
  ggml_context* const context = product->context.get();
  const size_t m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2];
  ggml_tensor* const a = ggml_new_tensor_2d(context, GGML_TYPE_F32, k, m);
  ggml_tensor* const b = ggml_new_tensor_2d(context, types.at(problem.kind), k, n);
  ggml_tensor* const c = ggml_mul_mat(context, b, a);
  a->data = problem.operands[0].data, c->data = problem.output.data;

  const ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
  for (const auto layout : Layouts(cpu)) {
    product->weights.reset(
        ggml_backend_buft_alloc_buffer(layout, ggml_backend_buft_get_alloc_size(layout, b)));
    b->buffer = product->weights.get();
    if (ggml_backend_dev_supports_op(cpu, c)) break;
  }
  b->buffer = nullptr;
  ggml_backend_tensor_alloc(product->weights.get(), b, ggml_backend_buffer_get_base(product->weights.get()));
  ggml_backend_tensor_set(b, problem.operands[1].data, 0, problem.operands[1].bytes);

  ggml_build_forward_expand(product->graph, c);
  product->plan = ggml_graph_plan(product->graph, 1, product->pool.get());
  product->scratch.resize(product->plan.work_size);
  product->plan.work_data = product->scratch.data();
  return [product] { ggml_graph_compute(product->graph, &product->plan); };
}
