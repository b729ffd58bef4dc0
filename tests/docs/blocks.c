// The C of the docs, with what each block takes for granted. `check.py` keeps them alike.

#include <stdio.h>

#include "zendnnl.h"

enum { m = 64, k = 256, n = 256 };

void on_openmp(void* host, int32_t count, void (*work)(void*), void* argument) {
#pragma omp parallel num_threads(count)
  work(argument);
}

static float a[m * k], c[m * n];
static uint16_t b[k * n];

static bool take_result(void) {
  bool is_right = true;
  for (int i = 0; i < m * n; ++i) is_right &= c[i] == 3 * k, c[i] = 0;
  return is_right;
}

int main(void) {
  const uint16_t one = 0x3f80;
  for (int i = 0; i < m * k; ++i) a[i] = 3;
  for (int i = 0; i < k * n; ++i) b[i] = one;

  const zendnnl_matmul_desc product = {
      .size = sizeof product,
      .a = zendnnl_matrix(a, ZENDNNL_F32, m, k),
      .b = zendnnl_matrix(b, ZENDNNL_BF16, k, n),
      .c = zendnnl_matrix(c, ZENDNNL_F32, m, n),
  };
  if (zendnnl_matmul(NULL, &product) != ZENDNNL_OK) fprintf(stderr, "%s\n", zendnnl_last_error());
  if (!take_result()) return 1;

  const zendnnl_context_desc settings = {
      .size = sizeof settings, .threads = 8, .executor = on_openmp, .executor_is_openmp = true};
  zendnnl_context* context;
  zendnnl_context_create(&settings, &context);

  const zendnnl_call call = {.size = sizeof call, .context = context};
  return zendnnl_matmul(&call, &product) != ZENDNNL_OK || !take_result();
}
