// Prints the ISA that the library chose, and what a product and a softmax give or why they cannot run.

#include <stdio.h>
#include <zendnnl.h>

static void report(const char* name, zendnnl_status status, const float* values) {
  if (status == ZENDNNL_OK) {
    printf("%s: %g %g %g %g\n", name, values[0], values[1], values[2], values[3]);
  } else {
    printf("%s: status %d, %s\n", name, status, zendnnl_last_error());
  }
}

int main(void) {
  printf("isa: %s\n", zendnnl_context_isa(NULL));

  const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, -1, 2, 0, 3, 1}, equal[] = {7, 7, 7, 7};
  float c[4] = {0};
  const zendnnl_matmul_desc product = {.size = sizeof product,
                                       .a = zendnnl_matrix(a, ZENDNNL_F32, 2, 3),
                                       .b = zendnnl_matrix(b, ZENDNNL_F32, 3, 2),
                                       .c = zendnnl_matrix(c, ZENDNNL_F32, 2, 2)};
  report("matmul", zendnnl_matmul(NULL, &product), c);

  const zendnnl_softmax_desc softmax = {.size = sizeof softmax,
                                        .input = zendnnl_matrix(equal, ZENDNNL_F32, 1, 4),
                                        .output = zendnnl_matrix(c, ZENDNNL_F32, 1, 4),
                                        .axis = -1};
  report("softmax", zendnnl_softmax(NULL, &softmax), c);
}
