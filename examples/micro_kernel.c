// An int8 micro-kernel through the C API. It is planned once, and its scale changes from call to call.

#include <stdio.h>
#include <stdlib.h>
#include <zendnnl.h>

enum { M = 1, K = 4, N = 2 };

static void check(zendnnl_status status) {
  if (status == ZENDNNL_OK) return;
  fprintf(stderr, "%s\n", zendnnl_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  const uint8_t a[M][K] = {{250, 240, 230, 220}};
  const int8_t b[K][N] = {{120, 1}, {110, 1}, {-125, 1}, {-100, 1}};
  float d[M][N];

  const zendnnl_ukernel_desc desc = {
      .size = sizeof desc,
      .m = M,
      .k = K,
      .n = N,
      .a_type = ZENDNNL_U8,
      .b_type = ZENDNNL_S8,
      .d_type = ZENDNNL_F32,
      .has_a_scale = true,
  };
  zendnnl_ukernel* kernel;
  zendnnl_ukernel_attr_params* params;
  check(zendnnl_ukernel_create(NULL, &desc, &kernel));
  check(zendnnl_ukernel_attr_params_create(&params));

  const size_t packed_bytes = zendnnl_ukernel_packed_size(kernel),
               scratch_bytes = zendnnl_ukernel_scratch_size(kernel);
  void *packed = malloc(packed_bytes), *scratch = malloc(scratch_bytes);
  const zendnnl_tensor plain = zendnnl_matrix(b, ZENDNNL_S8, K, N);
  check(zendnnl_ukernel_pack(kernel, &plain, packed, packed_bytes));

  const zendnnl_ukernel_offsets offsets = {0, 0};
  const zendnnl_ukernel_args args = {
      .size = sizeof args,
      .a = a,
      .a_bytes = sizeof a,
      .b = packed,
      .b_bytes = packed_bytes,
      .offsets = &offsets,
      .offset_count = 1,
      .d = d,
      .d_bytes = sizeof d,
      .scratch = scratch,
      .scratch_bytes = scratch_bytes,
  };
  bool is_right = true;
  for (float scale = 1; scale >= 0.25f; scale /= 2) {
    check(zendnnl_ukernel_attr_params_set_a_scale(params, scale));
    check(zendnnl_ukernel_run(kernel, &args, params));
    printf("scale %g: [%g, %g]\n", scale, d[0][0], d[0][1]);
    is_right = is_right && d[0][0] == 5650 * scale && d[0][1] == 940 * scale;
  }

  free(scratch);
  free(packed);
  zendnnl_ukernel_attr_params_destroy(params);
  zendnnl_ukernel_destroy(kernel);
  return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
