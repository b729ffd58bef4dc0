// A linear layer through the C API: pack the weights once, then multiply with a bias and a fused ReLU.

#include <stdio.h>
#include <stdlib.h>
#include <zendnnl.h>

enum { TOKENS = 2, INPUTS = 3, OUTPUTS = 2 };

static void check(zendnnl_status status) {
  if (status == ZENDNNL_OK) return;
  fprintf(stderr, "%s\n", zendnnl_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  // As models store them: a row for each output.
  const float stored[OUTPUTS][INPUTS] = {{1, 2, 3}, {-1, 0, 1}};
  const float input[TOKENS][INPUTS] = {{1, 2, 3}, {4, 5, 6}};
  const float bias[OUTPUTS] = {-20, 1};
  float output[TOKENS][OUTPUTS];

  const zendnnl_tensor plain = zendnnl_transposed(zendnnl_matrix(stored, ZENDNNL_F32, OUTPUTS, INPUTS));
  zendnnl_weights* weights;
  check(zendnnl_weights_create(NULL, &plain, NULL, &weights));

  const zendnnl_post_op relu = {.algorithm = ZENDNNL_ELTWISE_RELU};
  const zendnnl_matmul_desc layer = {
      .size = sizeof layer,
      .a = zendnnl_matrix(input, ZENDNNL_F32, TOKENS, INPUTS),
      .packed_b = weights,
      .c = zendnnl_matrix(output, ZENDNNL_F32, TOKENS, OUTPUTS),
      .bias = zendnnl_vector(bias, ZENDNNL_F32, OUTPUTS),
      .post_ops = &relu,
      .post_op_count = 1,
  };
  check(zendnnl_matmul(NULL, &layer));
  zendnnl_weights_destroy(weights);

  printf("on %s: [[%g, %g], [%g, %g]]\n", zendnnl_context_isa(NULL), output[0][0], output[0][1], output[1][0],
         output[1][1]);
  const bool is_right = output[0][0] == 0 && output[0][1] == 3 && output[1][0] == 12 && output[1][1] == 3;
  return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
