// Turns scores into probabilities.

#include <cmath>
#include <iostream>
#include <zendnnl.hpp>

int main() {
  float scores[] = {0, std::log(3.0f)};
  zendnnl::lowoha::softmax::softmax_params params;
  params.axis_dim = 2;
  params.src_dt = params.dst_dt = zendnnl::common::data_type_t::f32;
  if (softmax_direct(scores, scores, params) != zendnnl::error_handling::status_t::success) return 1;

  std::cout << scores[0] << ' ' << scores[1] << '\n';
  return std::abs(scores[1] - 0.75f) < 1e-6f ? 0 : 1;
}
