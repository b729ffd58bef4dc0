// Multiplies on each back end that the installed header says the library has, and fails if there is none.

#include <stdio.h>
#include <zendnnl.h>

int main(void) {
  const zendnnl_backend backends[] = {
      ZENDNNL_DEPENDS_ONEDNN * ZENDNNL_BACKEND_ONEDNN, ZENDNNL_DEPENDS_AMDBLIS * ZENDNNL_BACKEND_AMDBLIS,
      ZENDNNL_DEPENDS_LIBXSMM * ZENDNNL_BACKEND_LIBXSMM, ZENDNNL_DEPENDS_AOCLDLP * ZENDNNL_BACKEND_AOCLDLP};
  const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, -1, 2, 0, 3, 1};
  int runs = 0;
  for (size_t i = 0; i < sizeof backends / sizeof *backends; ++i) {
    if (!backends[i]) continue;
    float c[4] = {0};
    const zendnnl_call call = {.size = sizeof call, .backend = backends[i]};
    const zendnnl_matmul_desc desc = {.size = sizeof desc,
                                      .a = zendnnl_matrix(a, ZENDNNL_F32, 2, 3),
                                      .b = zendnnl_matrix(b, ZENDNNL_F32, 3, 2),
                                      .c = zendnnl_matrix(c, ZENDNNL_F32, 2, 2)};
    if (zendnnl_matmul(&call, &desc) != ZENDNNL_OK || c[0] != 14 || c[1] != 2 || c[2] != 32 || c[3] != 2) {
      fprintf(stderr, "back end %d gave a wrong result: %s\n", backends[i], zendnnl_last_error());
      return 1;
    }
    ++runs;
  }
  printf("%d back ends ran\n", runs);
  return runs == 0;
}
