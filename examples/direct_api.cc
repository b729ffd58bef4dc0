// ZenDNN's direct API: a bf16 layer whose weights are read where they lie.

#include <cstdlib>
#include <iostream>
#include <vector>
#include <zendnnl.hpp>

using namespace zendnnl::interface;
using namespace zendnnl::lowoha::matmul;

int main() {
  constexpr int tokens = 2, inputs = 3, outputs = 2;
  const std::vector<bfloat16_t> input = {1, 2, 3, 4, 5, 6}, weights = {1, 2, 3, -1, 0, 1};
  const std::vector<float> bias = {-20, 1};
  std::vector<float> output(tokens * outputs);

  matmul_params params;
  params.dtypes.src = params.dtypes.wei = data_type_t::bf16;
  params.dtypes.dst = params.dtypes.bias = data_type_t::f32;
  params.postop_.emplace_back().po_type = post_op_type_t::relu;
  const status_t status =
      matmul_direct('r', /*transA=*/false, /*transB=*/true, tokens, outputs, inputs, /*alpha=*/1,
                    input.data(), inputs, weights.data(), inputs, bias.data(), /*beta=*/0, output.data(),
                    outputs, /*is_weights_const=*/true, {}, params);
  if (status != status_t::success) {
    std::cerr << zendnnl_last_error() << '\n';
    return EXIT_FAILURE;
  }

  for (const float value : output) std::cout << value << '\n';
  return output == std::vector<float>{0, 3, 12, 3} ? EXIT_SUCCESS : EXIT_FAILURE;
}
