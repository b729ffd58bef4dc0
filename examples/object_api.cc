// ZenDNN's object API: prepack some weights, then run a layer that adds a residual.

#include <cstdlib>
#include <iostream>
#include <vector>
#include <zendnnl.hpp>

using namespace zendnnl::interface;

tensor_t matrix(std::vector<float>& values, uint64_t rows, uint64_t cols) {
  return tensor_t().set_size({rows, cols}).set_storage(values.data(), values.size() * sizeof(float)).create();
}

void check(status_t status) {
  if (status == status_t::success) return;
  std::cerr << zendnnl_last_error() << '\n';
  std::exit(EXIT_FAILURE);
}

int main() {
  std::vector<float> input = {1, 2, 3, 4, 5, 6}, weights = {1, -1, 2, 0, 3, 1}, residual = {10, 20, 30, 40},
                     output(4);

  const tensor_t packed =
      tensor_t().set_size({3, 2}).set_layout(tensor_layout_t::blocked).set_storage().create();
  check(reorder_operator_t()
            .set_context(reorder_context_t().create())
            .create()
            .set_input("reorder_input", matrix(weights, 3, 2))
            .set_output("reorder_output", packed)
            .execute());

  post_op_t add{post_op_type_t::binary_add};
  const auto context = matmul_context_t().set_param("weights", packed).set_post_op(add).create();
  check(matmul_operator_t()
            .set_context(context)
            .create()
            .set_input("matmul_input", matrix(input, 2, 3))
            .set_input(add.binary_add_params.tensor_name, matrix(residual, 2, 2))
            .set_output("matmul_output", matrix(output, 2, 2))
            .execute());

  for (const float value : output) std::cout << value << '\n';
  return output == std::vector<float>{24, 22, 62, 42} ? EXIT_SUCCESS : EXIT_FAILURE;
}
