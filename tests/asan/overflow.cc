// Reads just past a heap block, here or inside the library. Only a sanitizer notices.

#include <string>
#include <vector>

#include "zendnnl.h"

int main(int count, char** arguments) {
  // 33, in a way that the compiler cannot see.
  const std::vector<float> values(31 + count);
  if (std::string(arguments[1]) == "cc") return static_cast<const volatile float*>(values.data())[33], 0;

  // The tensor claims one element more than there is. A stride keeps memcpy, which is always watched, out of
  // it.
  float results[12];
  zendnnl_elementwise_desc desc{};
  desc.size = sizeof desc;
  desc.algorithm = ZENDNNL_ELTWISE_ABS;
  desc.x = {values.data(), ZENDNNL_F32, 1, {12}, {3}};
  desc.output = zendnnl_vector(results, ZENDNNL_F32, 12);
  return zendnnl_elementwise(nullptr, &desc);
}
