// The device header as host C++, for the sweep.

#include "zendnnl_device.h"

extern "C" void run_chain(const zendnnl_chain* chain, size_t count, float* values,
                          const float* const* operands, size_t operand_count) {
  for (size_t i = 0; i < count; ++i) {
    float elements[ZENDNNL_MAX_CHAIN_OPERANDS];
    for (size_t operand = 0; operand < operand_count; ++operand) elements[operand] = operands[operand][i];
    values[i] = zendnnl_device_chain(chain, values[i], elements);
  }
}
