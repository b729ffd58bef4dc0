// libxsmm, with a kernel that is made once.

#include <libxsmm.h>

#include <memory>

#include "call.h"

Call Prepare(const Problem& problem) {
  if (!problem.Is("small")) return {};
  const int m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2],
            prefetch = LIBXSMM_PREFETCH_NONE;
  const float one = 1, zero = 0;
  // Its matrices are column-major, so it computes the transpose.
  const auto kernel =
      libxsmm_smmdispatch(n, m, k, nullptr, nullptr, nullptr, &one, &zero, nullptr, &prefetch);
  if (!kernel) return {};

  const std::shared_ptr<float> b(static_cast<float*>(libxsmm_aligned_malloc(sizeof(float) * k * n, 64)),
                                 libxsmm_free);
  libxsmm_otrans(b.get(), problem.operands[1].data, sizeof(float), k, n, k, n);
  const auto a = static_cast<const float*>(problem.operands[0].data);
  const auto c = static_cast<float*>(problem.output.data);
  return [=] { kernel(b.get(), a, c); };
}
