// A kernel that runs a chain, for each type. It is OpenCL C or CUDA, and follows zendnnl_device.h.

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__
#define GLOBAL
#define DEVICE static __device__
#define INDEX ((size_t)blockIdx.x * blockDim.x + threadIdx.x)
#define FLOAT_OF_BITS __uint_as_float
#define BITS_OF_FLOAT __float_as_uint
#define LOAD_F16(from) __half2float(*(const __half*)(from))
#define STORE_F16(to, x) (*(__half*)(to) = __float2half_rn(x))
typedef unsigned long long count_type;
#else
#define KERNEL __kernel
#define GLOBAL __global
#define DEVICE static
#define INDEX get_global_id(0)
#define FLOAT_OF_BITS as_float
#define BITS_OF_FLOAT as_uint
#define LOAD_F16(from) vload_half(0, (const __global half*)(from))
#define STORE_F16(to, x) vstore_half_rte(x, 0, (__global half*)(to))
typedef ulong count_type;
#endif

#define LOAD_F32(from) (*(from))
#define STORE_F32(to, x) (*(to) = (x))
#define LOAD_BF16(from) FLOAT_OF_BITS((unsigned)*(from) << 16)
#define STORE_BF16(to, x) (*(to) = to_bf16(x))

// To nearest even. Rounding could turn NaN into an infinity.
DEVICE unsigned short to_bf16(float x) {
  const unsigned bits = BITS_OF_FLOAT(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// One thread for each element. An operand that the chain does not take is null.
#define CHAIN(name, T, LOAD, STORE)                                                                \
  KERNEL void name(zendnnl_chain chain, count_type count, GLOBAL T* output, GLOBAL const T* input, \
                   GLOBAL const T* a, GLOBAL const T* b, GLOBAL const T* c, GLOBAL const T* d) {   \
    const size_t i = INDEX;                                                                        \
    if (i >= count) return;                                                                        \
    const float operands[ZENDNNL_MAX_CHAIN_OPERANDS] = {a ? LOAD(a + i) : 0, b ? LOAD(b + i) : 0,  \
                                                        c ? LOAD(c + i) : 0, d ? LOAD(d + i) : 0}; \
    STORE(output + i, zendnnl_device_chain(&chain, LOAD(input + i), operands));                    \
  }

CHAIN(zendnnl_chain_f32, float, LOAD_F32, STORE_F32)
CHAIN(zendnnl_chain_f16, unsigned short, LOAD_F16, STORE_F16)
CHAIN(zendnnl_chain_bf16, unsigned short, LOAD_BF16, STORE_BF16)
