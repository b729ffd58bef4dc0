// silu(gate) * up as one kernel, on this program's own OpenCL queue and buffers.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

#include "zendnnl_opencl.h"

int main(void) {
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  const cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  const cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

  float gates[4] = {-1, 0, 1, 20}, ups[4] = {2, 2, 2, 0.5f};
  const cl_mem gate = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof gates, gates, NULL);
  const cl_mem up = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof ups, ups, NULL);

  const zendnnl_chain chain = {
      .step_count = 2,
      .steps = {{.algorithm = ZENDNNL_ELTWISE_SWISH, .alpha = 1}, {.algorithm = ZENDNNL_BINARY_MUL}}};
  zendnnl_opencl* runner = NULL;
  if (zendnnl_opencl_create(queue, &runner) != ZENDNNL_OK ||
      zendnnl_opencl_run(runner, &chain, ZENDNNL_F32, 4, gate, gate, &up, 1) != ZENDNNL_OK) {
    fprintf(stderr, "%s\n", zendnnl_opencl_last_error());
    return 1;
  }
  if (clEnqueueReadBuffer(queue, gate, CL_TRUE, 0, sizeof gates, gates, 0, NULL, NULL) != CL_SUCCESS)
    return 1;
  printf("%.4f %.4f %.4f %.4f\n", gates[0], gates[1], gates[2], gates[3]);  // -0.5379 0.0000 1.4621 10.0000

  zendnnl_opencl_destroy(runner);
  clReleaseMemObject(up);
  clReleaseMemObject(gate);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
}
