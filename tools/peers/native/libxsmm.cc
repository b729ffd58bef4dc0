// libxsmm, with a kernel that is made once.

#include <libxsmm.h>

#include <memory>

#include "call.h"

Call Prepare(const Problem& problem) {
  const bool is_batch = problem.Is("batch");
  if (!is_batch && !problem.Is("small")) return {};
  const size_t* sizes = problem.sizes + is_batch;
  const int m = sizes[0], k = sizes[1], n = sizes[2], prefetch = LIBXSMM_PREFETCH_NONE;
  const float one = 1, zero = 0;
  // Its matrices are column-major, so it computes the transpose.
  const auto kernel =
      libxsmm_smmdispatch(n, m, k, nullptr, nullptr, nullptr, &one, &zero, nullptr, &prefetch);
  if (!kernel) return {};

  const auto a = static_cast<const float*>(problem.operands[0].data);
  const auto c = static_cast<float*>(problem.output.data);
  if (is_batch) {
    return [=, count = problem.sizes[0], b = static_cast<const float*>(problem.operands[1].data)] {
      for (size_t i = 0; i < count; ++i) kernel(b + i * k * n, a + i * m * k, c + i * m * n);
    };
  }
  const std::shared_ptr<float> b(static_cast<float*>(libxsmm_aligned_malloc(sizeof(float) * k * n, 64)),
                                 libxsmm_free);
  libxsmm_otrans(b.get(), problem.operands[1].data, sizeof(float), k, n, k, n);
  return [=] { kernel(b.get(), a, c); };
}
