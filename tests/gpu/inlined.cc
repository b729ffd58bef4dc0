// What the sweep cannot see: constant ids that let the compiler fuse two functions, signs of zero, and the
// host's flags.

#include <cassert>
#include <cfenv>

#include "zendnnl_device.h"

static float precise(unsigned algorithm, float x, float alpha = 0) {
  return zendnnl_device_eltwise(algorithm, ZENDNNL_ACCURACY_PRECISE, x, alpha, 0);
}

int main() {
  volatile float two = 2, huge = 3e38f, lowest = -INFINITY, negative_zero = -0.0f;
  assert(precise(ZENDNNL_ELTWISE_LOG, two) == 0.693147182f && !std::fetestexcept(FE_OVERFLOW));
  assert(signbit(precise(ZENDNNL_ELTWISE_TANH, negative_zero)));

  // Each product is infinite before the addition.
  assert(isnan(zendnnl_device_binary(ZENDNNL_BINARY_MUL, huge, two) + lowest));
  assert(isnan(precise(ZENDNNL_ELTWISE_SQUARE, huge) + lowest));
  assert(isnan(precise(ZENDNNL_ELTWISE_RELU, -huge, -two) + lowest));
}
