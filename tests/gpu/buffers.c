// The C interface on a real queue: each type into another buffer, and calls that are refused.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "zendnnl_opencl.h"

static cl_context context;
static cl_command_queue queue;
static zendnnl_opencl* runner;

static cl_mem copy_of(const void* values, size_t bytes, cl_mem_flags flags) {
  return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR | flags, bytes, (void*)values, NULL);
}

static bool holds(cl_mem buffer, const void* expected, size_t bytes) {
  char found[64];
  return clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, found, 0, NULL, NULL) == CL_SUCCESS &&
         memcmp(found, expected, bytes) == 0;
}

// Squares two of three values. The input stays, and so does the end of the output.
static void squares(zendnnl_data_type type, const void* values, const void* expected, size_t bytes) {
  const zendnnl_chain chain = {.step_count = 1, .steps = {{.algorithm = ZENDNNL_ELTWISE_SQUARE}}};
  const char zeros[64] = {0};
  const cl_mem input = copy_of(values, bytes, CL_MEM_READ_ONLY),
               output = copy_of(zeros, bytes, CL_MEM_WRITE_ONLY);
  assert(zendnnl_opencl_run(runner, &chain, type, 2, output, input, NULL, 0) == ZENDNNL_OK);
  assert(holds(output, expected, bytes) && holds(input, values, bytes));
}

static void refused(zendnnl_status status, zendnnl_status expected, const char* cause) {
  puts(zendnnl_opencl_last_error());
  assert(status == expected && strstr(zendnnl_opencl_last_error(), cause));
}

int main(void) {
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  assert(zendnnl_opencl_create(queue, &runner) == ZENDNNL_OK);

  // 3, -1.5 and 2 give 9 and 2.25.
  const float values[] = {3, -1.5f, 2};
  squares(ZENDNNL_F32, values, (float[]){9, 2.25f, 0}, sizeof values);
  squares(ZENDNNL_F16, (uint16_t[]){0x4200, 0xbe00, 0x4000}, (uint16_t[]){0x4880, 0x4080, 0}, 6);
  squares(ZENDNNL_BF16, (uint16_t[]){0x4040, 0xbfc0, 0x4000}, (uint16_t[]){0x4110, 0x4010, 0}, 6);

  const cl_mem good = copy_of(values, sizeof values, 0),
               constant = copy_of(values, sizeof values, CL_MEM_READ_ONLY);
  const cl_mem short_one = copy_of(values, sizeof values - 1, 0);
  const cl_mem foreign =
      clCreateBuffer(clCreateContext(NULL, 1, &device, NULL, NULL, NULL), 0, 64, NULL, NULL);
  const zendnnl_chain add = {.step_count = 1, .steps = {{.algorithm = ZENDNNL_BINARY_ADD}}};
#define ADD(...) zendnnl_opencl_run(runner, &add, __VA_ARGS__)
  refused(ADD(ZENDNNL_S8, 3, good, good, &good, 1), ZENDNNL_UNSUPPORTED, "f32, f16 or bf16");
  refused(ADD(ZENDNNL_F32, 3, good, good, &short_one, 1), ZENDNNL_INVALID,
          "operand 0: expected at least 3 elements");
  refused(ADD(ZENDNNL_F32, 3, constant, good, &good, 1), ZENDNNL_INVALID, "output: expected flags");
  refused(ADD(ZENDNNL_F32, 3, good, NULL, &good, 1), ZENDNNL_INVALID, "input: expected an OpenCL buffer");
  refused(ADD(ZENDNNL_F32, 3, good, foreign, &good, 1), ZENDNNL_INVALID, "the queue's context");
  refused(ADD(ZENDNNL_F32, 3, good, good, NULL, 1), ZENDNNL_INVALID, "operands: expected a pointer");
  refused(ADD(ZENDNNL_F32, 3, good, good, &good, 5), ZENDNNL_INVALID, "at most 4");
  assert(holds(good, values, sizeof values));
  zendnnl_opencl_destroy(runner);
}
