// OpenBLAS, which has no call that packs weights beforehand. As in NumPy, a vector gets the routine for
// vectors.

#include "call.h"

extern "C" {
float cblas_sdot(int n, const float* x, int x_step, const float* y, int y_step);
void cblas_sgemv(int order, int transpose, int rows, int cols, float alpha, const float* a, int stride,
                 const float* x, int x_step, float beta, float* y, int y_step);
void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const float* a, int a_stride, const float* b, int b_stride, float beta, float* c,
                 int c_stride);
}

namespace {

// From cblas.h.
constexpr int kRowMajor = 101, kAsStored = 111, kTransposed = 112;

void Multiply(int m, int k, int n, const float* a, const float* b, bool by_rows, float* c) {
  if (m == 1 && n == 1) {
    *c = cblas_sdot(k, a, 1, b, 1);
  } else if (n == 1) {
    cblas_sgemv(kRowMajor, kAsStored, m, k, 1, a, k, b, 1, 0, c, 1);
  } else if (m > 1) {
    cblas_sgemm(kRowMajor, kAsStored, by_rows ? kAsStored : kTransposed, m, n, k, 1, a, k, b, by_rows ? n : k,
                0, c, n);
  } else if (by_rows) {
    cblas_sgemv(kRowMajor, kTransposed, k, n, 1, b, n, a, 1, 0, c, 1);
  } else {
    cblas_sgemv(kRowMajor, kAsStored, n, k, 1, b, k, a, 1, 0, c, 1);
  }
}

}  // namespace

Call Prepare(const Problem& problem) {
  const bool is_batch = problem.Is("batch"), by_rows = is_batch || problem.Is("plain_kn");
  if (!by_rows && !problem.Is("f32") && !problem.Is("plain") && !problem.Is("small")) return {};
  const size_t *sizes = problem.sizes + is_batch, count = is_batch ? problem.sizes[0] : 1;
  const size_t m = sizes[0], k = sizes[1], n = sizes[2];
  const auto a = static_cast<const float*>(problem.operands[0].data);
  const auto b = static_cast<const float*>(problem.operands[1].data);
  return [=, c = static_cast<float*>(problem.output.data)] {
    for (size_t i = 0; i < count; ++i)
      Multiply(m, k, n, a + i * m * k, b + i * k * n, by_rows, c + i * m * n);
  };
}
