/// @file
/// Runs a chain of element-wise functions as one kernel, on your own OpenCL queue and buffers. Link
/// `zendnnl_opencl`, which loads the driver at run time. Unless a call returns ZENDNNL_OK, it has enqueued
/// nothing.

#ifndef ZENDNNL_OPENCL_H_
#define ZENDNNL_OPENCL_H_

#include "zendnnl_device.h"

#ifdef __cplusplus
extern "C" {
#endif

// A cl_command_queue and a cl_mem point to these.
struct _cl_command_queue;
struct _cl_mem;

/// The kernels, compiled for the device of one queue. One thread may use it at a time.
typedef struct zendnnl_opencl zendnnl_opencl;

/// Compiles the kernels, and retains the queue. It gives ZENDNNL_UNSUPPORTED if there is no driver or device,
/// or the device lacks subnormals or a correctly rounded square root.
zendnnl_status zendnnl_opencl_create(struct _cl_command_queue* queue, zendnnl_opencl** runner);

/// Enqueues a chain over the first `count` elements of the buffers, and does not wait for it. All have the
/// same type: ZENDNNL_F32, ZENDNNL_F16 or ZENDNNL_BF16. The output may be any of the others. On an
/// out-of-order queue, put barriers around it.
zendnnl_status zendnnl_opencl_run(zendnnl_opencl* runner, const zendnnl_chain* chain,
                                  zendnnl_data_type data_type, size_t count, struct _cl_mem* output,
                                  struct _cl_mem* input, struct _cl_mem* const* operands,
                                  size_t operand_count);

/// Releases the kernels and the queue. What is enqueued still runs. NULL is ignored.
void zendnnl_opencl_destroy(zendnnl_opencl* runner);

/// Why this thread's last failed call of these failed, or "".
const char* zendnnl_opencl_last_error(void);

#ifdef __cplusplus
}
#endif

#endif  // ZENDNNL_OPENCL_H_
