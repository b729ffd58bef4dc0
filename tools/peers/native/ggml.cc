// Matmul, attention and experts as llama.cpp computes them. The variant "repacked" has the weights in ggml's
// other layout, and takes only work for which there is one. That is not always faster.

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "call.h"

namespace {

struct Graph {
  ggml_context_ptr owner{ggml_init({1 << 20, nullptr, true})};
  ggml_context* const context = owner.get();
  std::vector<ggml_backend_buffer_ptr> buffers;
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_threadpool_params one_thread = ggml_threadpool_params_default(1);
  std::unique_ptr<ggml_threadpool, decltype(&ggml_threadpool_free)> pool{ggml_threadpool_new(&one_thread),
                                                                         ggml_threadpool_free};
  ggml_cplan plan;
  std::vector<uint8_t> scratch;
  std::vector<ggml_fp16_t> mask;

  ggml_tensor* Tensor(ggml_type type, void* data, int64_t cols, int64_t rows, int64_t batch = 1) {
    ggml_tensor* const tensor = ggml_new_tensor_3d(context, type, cols, rows, batch);
    tensor->data = data;
    return tensor;
  }

  // Moves the weights of a product to the first other layout that takes it, in llama.cpp's order of
  // preference.
  bool Repack(ggml_tensor* product) {
    const ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    const auto layouts = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
        ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
    ggml_tensor* const weights = product->src[0];
    void* const plain = std::exchange(weights->data, nullptr);
    for (auto* layout = layouts(cpu); *layout; ++layout) {
      const size_t size = ggml_backend_buft_get_alloc_size(*layout, weights);
      weights->buffer = buffers.emplace_back(ggml_backend_buft_alloc_buffer(*layout, size)).get();
      if (!ggml_backend_dev_supports_op(cpu, product)) continue;
      const ggml_backend_buffer_t buffer = std::exchange(weights->buffer, nullptr);
      ggml_backend_tensor_alloc(buffer, weights, ggml_backend_buffer_get_base(buffer));
      ggml_backend_tensor_set(weights, plain, 0, ggml_nbytes(weights));
      return true;
    }
    return false;
  }
};

std::optional<ggml_type> TypeOf(const char* kind) {
  if (std::string_view(kind) == "w4a8") return GGML_TYPE_Q4_0;
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const char* const name = ggml_type_name(ggml_type(type));
    if (name && strcasecmp(name, kind) == 0) return ggml_type(type);
  }
  return {};
}

// Each of these returns its result, or null if it has no such variant.

ggml_tensor* Product(Graph& g, const Problem& problem, ggml_type type, bool repacks) {
  const size_t m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2];
  ggml_tensor* const c = ggml_mul_mat(g.context, g.Tensor(type, problem.operands[1].data, k, n),
                                      g.Tensor(GGML_TYPE_F32, problem.operands[0].data, k, m));
  return !repacks || g.Repack(c) ? c : nullptr;
}

ggml_tensor* Attention(Graph& g, const Problem& problem, ggml_type type) {
  const bool is_prompt = problem.Is("causal_bf16");
  const size_t heads = problem.sizes[0], key_heads = problem.sizes[is_prompt ? 0 : 1];
  const size_t keys = problem.sizes[is_prompt ? 1 : 2], size = problem.sizes[is_prompt ? 2 : 3];
  const size_t queries = is_prompt ? keys : 1;
  for (size_t i = 0; is_prompt && i < keys * keys; ++i)
    g.mask.push_back(ggml_fp32_to_fp16(i % keys <= i / keys ? 0 : -INFINITY));
  return ggml_flash_attn_ext(
      g.context, g.Tensor(GGML_TYPE_F32, problem.operands[0].data, size, queries, heads),
      g.Tensor(type, problem.operands[1].data, size, keys, key_heads),
      g.Tensor(type, problem.operands[2].data, size, keys, key_heads),
      is_prompt ? g.Tensor(GGML_TYPE_F16, g.mask.data(), keys, keys) : nullptr, 1 / std::sqrt(size), 0, 0);
}

ggml_tensor* Experts(Graph& g, const Problem& problem, bool repacks) {
  const size_t tokens = problem.sizes[0], hidden = problem.sizes[1], width = problem.sizes[2];
  const size_t all = problem.sizes[3], top_k = problem.sizes[4];
  const size_t count = std::min(all, tokens * top_k);
  auto* const routing = static_cast<int32_t*>(problem.operands[3].data);
  ggml_tensor* const ids = g.Tensor(GGML_TYPE_I32, routing, top_k, tokens);
  ggml_tensor* const up =
      ggml_mul_mat_id(g.context, g.Tensor(GGML_TYPE_Q4_K, problem.operands[1].data, hidden, 2 * width, count),
                      g.Tensor(GGML_TYPE_F32, problem.operands[0].data, hidden, 1, tokens), ids);
  ggml_tensor* const down =
      ggml_mul_mat_id(g.context, g.Tensor(GGML_TYPE_Q4_K, problem.operands[2].data, width, hidden, count),
                      ggml_swiglu(g.context, up), ids);
  if (repacks && !(g.Repack(up) && g.Repack(down))) return nullptr;
  ggml_tensor* const terms =
      ggml_mul(g.context, down, g.Tensor(GGML_TYPE_F32, routing + tokens * top_k, 1, top_k, tokens));
  ggml_tensor* sum = nullptr;
  for (size_t slot = 0; slot < top_k; ++slot) {
    ggml_tensor* const term =
        ggml_view_2d(g.context, terms, hidden, tokens, terms->nb[2], slot * terms->nb[1]);
    sum = sum ? ggml_add(g.context, sum, term) : top_k > 1 ? term : ggml_cont(g.context, term);
  }
  return sum;
}

ggml_tensor* Result(Graph& g, const Problem& problem) {
  const bool repacks = std::string_view(problem.variant) == "repacked";
  if (const std::optional<ggml_type> type = TypeOf(problem.kind)) return Product(g, problem, *type, repacks);
  if (problem.Is("experts")) return Experts(g, problem, repacks);
  if (repacks) return nullptr;
  if (problem.Is("paged_q8_0")) return Attention(g, problem, GGML_TYPE_Q8_0);
  const bool has_bf16 = problem.Is("causal_bf16") || problem.Is("cache_bf16") || problem.Is("paged_bf16");
  return has_bf16 ? Attention(g, problem, GGML_TYPE_BF16) : nullptr;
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
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const auto g = std::make_shared<Graph>();
  ggml_tensor* const result = Result(*g, problem);
  if (!result) return {};
  result->data = problem.output.data;
  // This gives memory to every tensor that has none yet.
  g->buffers.emplace_back(
      ggml_backend_alloc_ctx_tensors_from_buft(g->context, ggml_backend_cpu_buffer_type()));

  ggml_build_forward_expand(g->graph, result);
  g->plan = ggml_graph_plan(g->graph, 1, g->pool.get());
  g->scratch.resize(g->plan.work_size);
  g->plan.work_data = g->scratch.data();
  return [g] { ggml_graph_compute(g->graph, &g->plan); };
}
