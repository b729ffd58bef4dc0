// A matmul as llama.cpp computes it. The weights are repacked where ggml has another layout, except in the
// variant "not repacked", which is faster for some shapes.

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <strings.h>

#include <memory>
#include <optional>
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

std::optional<ggml_type> TypeOf(const char* kind) {
  if (std::string_view(kind) == "w4a8") return GGML_TYPE_Q4_0;
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const char* const name = ggml_type_name(ggml_type(type));
    if (name && strcasecmp(name, kind) == 0) return ggml_type(type);
  }
  return {};
}

// The layouts for weights, in llama.cpp's order of preference.
std::vector<ggml_backend_buffer_type_t> Layouts(ggml_backend_dev_t cpu, bool repacks) {
  const auto extra = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  std::vector<ggml_backend_buffer_type_t> layouts;
  for (auto* layout = extra(cpu); repacks && *layout; ++layout) layouts.push_back(*layout);
  layouts.push_back(ggml_backend_cpu_buffer_type());
  return layouts;
}

}  // namespace

// Quantises `count` values into `blocks`, and rounds them to what those stand for. Returns the size of the
// blocks.
extern "C" [[gnu::visibility("default")]] size_t quantize(const char* kind, size_t count, float* values,
                                                          void* blocks) {
  const ggml_type type = TypeOf(kind).value();
  const size_t size = ggml_quantize_chunk(type, values, blocks, 0, 1, count, nullptr);
  ggml_get_type_traits(type)->to_float(blocks, values, count);
  return size;
}

Call Prepare(const Problem& problem) {
  const std::optional<ggml_type> type = TypeOf(problem.kind);
  if (!type) return {};
  const bool repacks = std::string_view(problem.variant) != "not repacked";
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const auto product = std::make_shared<Product>();
  ggml_context* const context = product->context.get();
  const size_t m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2];
  ggml_tensor* const a = ggml_new_tensor_2d(context, GGML_TYPE_F32, k, m);
  ggml_tensor* const b = ggml_new_tensor_2d(context, *type, k, n);
  ggml_tensor* const c = ggml_mul_mat(context, b, a);
  a->data = problem.operands[0].data, c->data = problem.output.data;

  const ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
  for (const auto layout : Layouts(cpu, repacks)) {
    product->weights.reset(
        ggml_backend_buft_alloc_buffer(layout, ggml_backend_buft_get_alloc_size(layout, b)));
    b->buffer = product->weights.get();
    if (ggml_backend_dev_supports_op(cpu, c)) break;
  }
  // The other variant would do the same.
  if (repacks && ggml_backend_buffer_get_type(b->buffer) == ggml_backend_cpu_buffer_type()) return {};
  b->buffer = nullptr;
  ggml_backend_tensor_alloc(product->weights.get(), b, ggml_backend_buffer_get_base(product->weights.get()));
  ggml_backend_tensor_set(b, problem.operands[1].data, 0, problem.operands[1].bytes);

  ggml_build_forward_expand(product->graph, c);
  product->plan = ggml_graph_plan(product->graph, 1, product->pool.get());
  product->scratch.resize(product->plan.work_size);
  product->plan.work_data = product->scratch.data();
  return [product] { ggml_graph_compute(product->graph, &product->plan); };
}
