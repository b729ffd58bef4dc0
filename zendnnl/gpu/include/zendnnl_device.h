/// @file
/// zendnnl's element-wise functions under oneDNN's ids, for OpenCL C, CUDA and host C++.
///
/// They keep the bounds of the CPU's functions, and their rules for NaN and infinities. That needs IEEE
/// arithmetic with subnormals: no fast-math or flush-to-zero option, and in OpenCL
/// `-cl-fp32-correctly-rounded-divide-sqrt`. Names that start with `zendnnl_detail_` or `ZENDNNL_DETAIL_` may
/// change. It defines and undefines `ZD` and `ZD_*`.

#ifndef ZENDNNL_DEVICE_H_
#define ZENDNNL_DEVICE_H_

/// Calls X(our name, oneDNN's name, id) for each algorithm.
#define ZENDNNL_FOR_EACH_ALGORITHM(X)                                          \
  X(ELTWISE_RELU, eltwise_relu, 0x20)                                          \
  X(ELTWISE_TANH, eltwise_tanh, 0x21)                                          \
  X(ELTWISE_ELU, eltwise_elu, 0x22)                                            \
  X(ELTWISE_SQUARE, eltwise_square, 0x23)                                      \
  X(ELTWISE_ABS, eltwise_abs, 0x24)                                            \
  X(ELTWISE_SQRT, eltwise_sqrt, 0x25)                                          \
  X(ELTWISE_LINEAR, eltwise_linear, 0x26)                                      \
  X(ELTWISE_SOFT_RELU, eltwise_soft_relu, 0x27)                                \
  X(ELTWISE_HARDSIGMOID, eltwise_hardsigmoid, 0x28)                            \
  X(ELTWISE_LOGISTIC, eltwise_logistic, 0x29)                                  \
  X(ELTWISE_EXP, eltwise_exp, 0x2a)                                            \
  X(ELTWISE_GELU_TANH, eltwise_gelu_tanh, 0x2b)                                \
  X(ELTWISE_SWISH, eltwise_swish, 0x2c)                                        \
  X(ELTWISE_LOG, eltwise_log, 0x2d)                                            \
  X(ELTWISE_CLIP, eltwise_clip, 0x2e)                                          \
  X(ELTWISE_CLIP_V2, eltwise_clip_v2, 0x2f)                                    \
  X(ELTWISE_POW, eltwise_pow, 0x30)                                            \
  X(ELTWISE_GELU_ERF, eltwise_gelu_erf, 0x31)                                  \
  X(ELTWISE_ROUND, eltwise_round, 0x32)                                        \
  X(ELTWISE_MISH, eltwise_mish, 0x33)                                          \
  X(ELTWISE_HARDSWISH, eltwise_hardswish, 0x34)                                \
  X(ELTWISE_RELU_USE_DST_FOR_BWD, eltwise_relu_use_dst_for_bwd, 0x100)         \
  X(ELTWISE_TANH_USE_DST_FOR_BWD, eltwise_tanh_use_dst_for_bwd, 0x101)         \
  X(ELTWISE_ELU_USE_DST_FOR_BWD, eltwise_elu_use_dst_for_bwd, 0x102)           \
  X(ELTWISE_SQRT_USE_DST_FOR_BWD, eltwise_sqrt_use_dst_for_bwd, 0x103)         \
  X(ELTWISE_LOGISTIC_USE_DST_FOR_BWD, eltwise_logistic_use_dst_for_bwd, 0x104) \
  X(ELTWISE_EXP_USE_DST_FOR_BWD, eltwise_exp_use_dst_for_bwd, 0x105)           \
  X(ELTWISE_CLIP_V2_USE_DST_FOR_BWD, eltwise_clip_v2_use_dst_for_bwd, 0x106)   \
  X(BINARY_ADD, binary_add, 0x1fff0)                                           \
  X(BINARY_MUL, binary_mul, 0x1fff1)                                           \
  X(BINARY_MAX, binary_max, 0x1fff2)                                           \
  X(BINARY_MIN, binary_min, 0x1fff3)                                           \
  X(BINARY_DIV, binary_div, 0x1fff4)                                           \
  X(BINARY_SUB, binary_sub, 0x1fff5)                                           \
  X(BINARY_GE, binary_ge, 0x1fff6)                                             \
  X(BINARY_GT, binary_gt, 0x1fff7)                                             \
  X(BINARY_LE, binary_le, 0x1fff8)                                             \
  X(BINARY_LT, binary_lt, 0x1fff9)                                             \
  X(BINARY_EQ, binary_eq, 0x1fffa)                                             \
  X(BINARY_NE, binary_ne, 0x1fffb)                                             \
  X(BINARY_SELECT, binary_select, 0x1fffc)

#if defined(__OPENCL_C_VERSION__) || defined(__OPENCL_VERSION__)
// OpenCL cannot read zendnnl.h, which has the same names.
#define ZENDNNL_DETAIL_ID(ours, theirs, id) ZENDNNL_##ours = id,
enum { ZENDNNL_FOR_EACH_ALGORITHM(ZENDNNL_DETAIL_ID) };
enum { ZENDNNL_ACCURACY_PRECISE, ZENDNNL_ACCURACY_NATIVE };
#else
#include <math.h>

#include "zendnnl.h"
#endif

#if defined(__cplusplus) && defined(ZENDNNL_H_)
#define ZENDNNL_DETAIL_CHECK_OURS(ours, theirs, id) \
  static_assert(ZENDNNL_##ours == id, #ours " differs from zendnnl.h");
ZENDNNL_FOR_EACH_ALGORITHM(ZENDNNL_DETAIL_CHECK_OURS)
#ifdef ZENDNNL_CHECK_ONEDNN_IDS
#include <oneapi/dnnl/dnnl_types.h>
#define ZENDNNL_DETAIL_CHECK_THEIRS(ours, theirs, id) \
  static_assert(dnnl_##theirs == id, #ours " differs from oneDNN");
ZENDNNL_FOR_EACH_ALGORITHM(ZENDNNL_DETAIL_CHECK_THEIRS)
#endif
#endif

/// The most steps in a chain.
#define ZENDNNL_MAX_CHAIN_STEPS 16
/// The most operands that its steps take together, beside the running value.
#define ZENDNNL_MAX_CHAIN_OPERANDS 4

/// One function of the running value x. A binary one takes the next operand as y. A select takes the next
/// two, and keeps x where the first is not zero.
typedef struct {
  unsigned algorithm;
  float alpha, beta;
} zendnnl_chain_step;

/// Functions that are applied in turn, in f32.
typedef struct {
  int accuracy;
  unsigned step_count;
  zendnnl_chain_step steps[ZENDNNL_MAX_CHAIN_STEPS];
} zendnnl_chain;

// C has only the types above.
#if defined(__cplusplus) || !defined(ZENDNNL_H_)

#ifdef __CUDACC__
#define ZENDNNL_DEVICE static __host__ __device__ inline
#else
#define ZENDNNL_DEVICE static inline
#endif

// OpenCL overloads the names that C keeps for double.
#if defined(__OPENCL_C_VERSION__) || defined(__OPENCL_VERSION__)
#define ZENDNNL_DETAIL_F32(function) function
#else
#define ZENDNNL_DETAIL_F32(function) function##f
#endif

// A compiler may fuse a plain product into the caller's next addition, which would hide an overflow.
#ifdef __CUDA_ARCH__
#define ZENDNNL_DETAIL_PRODUCT(x, y) __fmul_rn(x, y)
#define ZENDNNL_DETAIL_DIVIDE(x, y) __fdiv_rn(x, y)
#define ZENDNNL_DETAIL_SQRT(x) __fsqrt_rn(x)
#define ZENDNNL_DETAIL_FAST_EXP(x) __expf(x)
#else
#define ZENDNNL_DETAIL_PRODUCT(x, y) ZENDNNL_DETAIL_F32(fma)(x, y, -0.0f)
#define ZENDNNL_DETAIL_DIVIDE(x, y) ((x) / (y))
#define ZENDNNL_DETAIL_SQRT(x) ZENDNNL_DETAIL_F32(sqrt)(x)
// OpenCL puts no bound on the error of native_exp.
#define ZENDNNL_DETAIL_FAST_EXP(x) ZENDNNL_DETAIL_F32(exp)(x)
#endif

// Short names, for this file only.
#define ZD(name) zendnnl_detail_##name
#define ZD_FMA ZENDNNL_DETAIL_F32(fma)
#define ZD_ABS ZENDNNL_DETAIL_F32(fabs)
#define ZD_LDEXP ZENDNNL_DETAIL_F32(ldexp)

// The precise tier cannot use a platform's own exp and log, which OpenCL lets be 3 ULP off, or f64, which a
// GPU may lack. It works on pairs of floats, whose sums have about 48 bits.
typedef struct {
  float high, low;
} ZD(pair);

ZENDNNL_DEVICE ZD(pair) ZD(pair_of)(float high, float low) {
  const ZD(pair) pair = {high, low};
  return pair;
}

ZENDNNL_DEVICE ZD(pair) ZD(exact_sum)(float x, float y) {
  const float sum = x + y, of_y = sum - x;
  return ZD(pair_of)(sum, (x - (sum - of_y)) + (y - of_y));
}

// A compiler might fuse a plain product into a later addition, and so count its low part twice.
ZENDNNL_DEVICE ZD(pair) ZD(exact_product)(float x, float y) {
  const float product = ZD_FMA(x, y, 0.0f);
  return ZD(pair_of)(product, ZD_FMA(x, y, -product));
}

ZENDNNL_DEVICE ZD(pair) ZD(add)(ZD(pair) x, ZD(pair) y) {
  const ZD(pair) sum = ZD(exact_sum)(x.high, y.high);
  return ZD(exact_sum)(sum.high, sum.low + (x.low + y.low));
}

ZENDNNL_DEVICE ZD(pair) ZD(plus)(ZD(pair) x, float y) { return ZD(add)(x, ZD(pair_of)(y, 0.0f)); }

ZENDNNL_DEVICE ZD(pair) ZD(multiply)(ZD(pair) x, ZD(pair) y) {
  const ZD(pair) product = ZD(exact_product)(x.high, y.high);
  return ZD(exact_sum)(product.high, ZD_FMA(x.high, y.low, ZD_FMA(x.low, y.high, product.low)));
}

ZENDNNL_DEVICE ZD(pair) ZD(divide)(ZD(pair) x, ZD(pair) y) {
  const float quotient = ZENDNNL_DETAIL_DIVIDE(x.high, y.high);
  const float rest = ZD_FMA(-quotient, y.low, ZD_FMA(-quotient, y.high, x.high) + x.low);
  return ZD(exact_sum)(quotient, ZENDNNL_DETAIL_DIVIDE(rest, y.high));
}

ZENDNNL_DEVICE ZD(pair) ZD(times_pow2)(ZD(pair) x, int exponent) {
  return ZD(pair_of)(ZD_LDEXP(x.high, exponent), ZD_LDEXP(x.low, exponent));
}

// It keeps NaN.
ZENDNNL_DEVICE float ZD(clip)(float x, float least, float greatest) {
  return x < least ? least : x > greatest ? greatest : x;
}

// A gate of zero gives zero, even for an infinite x.
ZENDNNL_DEVICE float ZD(gated)(float x, float gate) {
  return gate == 0.0f ? 0.0f : ZENDNNL_DETAIL_PRODUCT(x, gate);
}

ZENDNNL_DEVICE float ZD(line)(float x, float alpha, float beta) {
  return alpha == 0.0f ? beta : ZD_FMA(x, alpha, beta);
}

// Past this, no factor in f32 brings an exponential back into range.
#define ZD_MAX_ARGUMENT 200.0f

// An exponential is `mantissa` times 2 to the `exponent`, which goes in last so that a tiny result loses no
// bits.
typedef struct {
  ZD(pair) mantissa;
  int exponent;
} ZD(power);

ZENDNNL_DEVICE ZD(power) ZD(exp)(ZD(pair) x) {
  if (!(ZD_ABS(x.high) < ZD_MAX_ARGUMENT)) {
    x = ZD(pair_of)(ZD(clip)(x.high, -ZD_MAX_ARGUMENT, ZD_MAX_ARGUMENT), 0.0f);
  }
  const float twos = ZENDNNL_DETAIL_F32(rint)(x.high * 1.44269504f);
  const float high = ZD_FMA(twos, -0.693147182f, x.high), low = ZD_FMA(twos, 1.90465432e-9f, x.low);
  // Taylor's series, from its square on.
  const float r = high + low;
  float series = ZD_FMA(r, 1.0f / 40320, 1.0f / 5040);
  series = ZD_FMA(r, ZD_FMA(r, ZD_FMA(r, series, 1.0f / 720), 1.0f / 120), 1.0f / 24);
  series = ZD_FMA(r, ZD_FMA(r, series, 1.0f / 6), 0.5f);
  const ZD(power) power = {ZD(plus)(ZD(exact_sum)(high, ZD_FMA(r * r, series, low)), 1.0f), (int)twos};
  return power;
}

ZENDNNL_DEVICE ZD(pair) ZD(value)(ZD(power) power) { return ZD(times_pow2)(power.mantissa, power.exponent); }

ZENDNNL_DEVICE ZD(power) ZD(exp_of)(float x) { return ZD(exp)(ZD(pair_of)(x, 0.0f)); }

// e to the minus |x|.
ZENDNNL_DEVICE ZD(power) ZD(decay)(ZD(pair) x) {
  return ZD(exp)(x.high < 0.0f ? x : ZD(pair_of)(-x.high, -x.low));
}

// Of a positive finite number, by the series of 2 atanh((m - 1)/(m + 1)).
ZENDNNL_DEVICE ZD(pair) ZD(log)(float x) {
  int exponent;
  float mantissa = ZENDNNL_DETAIL_F32(frexp)(x, &exponent);
  if (mantissa < 0.707106781f) {
    mantissa += mantissa;
    exponent -= 1;
  }
  const ZD(pair) s = ZD(divide)(ZD(pair_of)(mantissa - 1.0f, 0.0f), ZD(exact_sum)(mantissa, 1.0f));
  const ZD(pair) square = ZD(multiply)(s, s);
  const float z = square.high;
  const float rest =
      ZD_FMA(z, ZD_FMA(z, ZD_FMA(z, ZD_FMA(z, 1.0f / 13, 1.0f / 11), 1.0f / 9), 1.0f / 7), 0.2f);
  const ZD(pair) series = ZD(add)(ZD(pair_of)(0.333333343f, -9.93410748e-9f), ZD(exact_product)(z, rest));
  const ZD(pair) half_log = ZD(multiply)(s, ZD(plus)(ZD(multiply)(square, series), 1.0f));
  const ZD(pair) twos =
      ZD(multiply)(ZD(pair_of)(0.693147182f, -1.90465432e-9f), ZD(pair_of)((float)exponent, 0.0f));
  return ZD(add)(twos, ZD(add)(half_log, half_log));
}

// Below this, the native tier takes an exponential as zero.
#define ZD_MIN_NATIVE_ARGUMENT -88.0f

// factor·sigmoid(y).
ZENDNNL_DEVICE float ZD(times_sigmoid)(float factor, ZD(pair) y, bool is_native) {
  if (y.high < (is_native ? ZD_MIN_NATIVE_ARGUMENT : -ZD_MAX_ARGUMENT)) return 0.0f;
  if (is_native) return ZENDNNL_DETAIL_DIVIDE(factor, 1.0f + ZENDNNL_DETAIL_FAST_EXP(-y.high));
  const ZD(power) decay = ZD(decay)(y);
  const ZD(pair) sum = ZD(plus)(ZD(value)(decay), 1.0f);
  if (y.high >= 0.0f) return ZENDNNL_DETAIL_DIVIDE(factor, sum.high);
  // Half the share is below one, so no finite factor overflows.
  return ZD_LDEXP(factor * (0.5f * ZD(divide)(decay.mantissa, sum).high), decay.exponent + 1);
}

ZENDNNL_DEVICE float ZD(tanh)(float x) {
  const ZD(pair) t = ZD(plus)(ZD(value)(ZD(exp_of)(2.0f * ZD(clip)(x, -10.0f, 10.0f))), -1.0f);
  return ZENDNNL_DETAIL_F32(copysign)(ZD(divide)(t, ZD(plus)(t, 2.0f)).high, x);
}

// max(x, 0) less |x| times the tail of the normal distribution, whose logarithm is a fitted polynomial.
ZENDNNL_DEVICE float ZD(gelu_erf)(float x, bool is_native) {
  const float a = ZD_ABS(x), positive = x < 0.0f ? 0.0f : x;
  if (a > 5.75f) return positive;
  float p = ZD_FMA(a, ZD_FMA(a, ZD_FMA(a, 3.55549332e-7f, -6.6274215e-6f), 5.19718851e-5f), -1.97105473e-4f);
  p = ZD_FMA(a, ZD_FMA(a, ZD_FMA(a, p, 1.04069659e-5f), 4.80427267e-3f), -3.6345005e-2f);
  p = a * ZD_FMA(a, ZD_FMA(a, p, -0.318308055f), -0.797884703f);
  return ZD_FMA(-a, 0.5f * (is_native ? ZENDNNL_DETAIL_FAST_EXP(p) : ZD(value)(ZD(exp_of)(p)).high),
                positive);
}

// With y = alpha·x, that is x if y is positive, plus ln(1 + e^-|y|)/alpha.
ZENDNNL_DEVICE float ZD(soft_relu)(float x, float alpha, bool is_native) {
  const ZD(pair) y = ZD(exact_product)(x, alpha);
  const float line = y.high > 0.0f ? x : 0.0f;
  if (is_native) {
    return line +
           ZENDNNL_DETAIL_DIVIDE(ZENDNNL_DETAIL_F32(log1p)(ZENDNNL_DETAIL_FAST_EXP(-ZD_ABS(y.high))), alpha);
  }
  const ZD(power) decay = ZD(decay)(y);
  if (decay.exponent < -30)
    return line + ZD_LDEXP(ZENDNNL_DETAIL_DIVIDE(decay.mantissa.high, alpha), decay.exponent);
  const ZD(pair) sum = ZD(plus)(ZD(value)(decay), 1.0f);
  const float logarithm = ZD(plus)(ZD(log)(sum.high), ZENDNNL_DETAIL_DIVIDE(sum.low, sum.high)).high;
  return line + ZENDNNL_DETAIL_DIVIDE(logarithm, alpha);
}

// x·n/(n + 2), with n = e^x·(e^x + 2).
ZENDNNL_DEVICE float ZD(mish)(float x, bool is_native) {
  if (x > 20.0f) return x;
  if (x < (is_native ? ZD_MIN_NATIVE_ARGUMENT : -ZD_MAX_ARGUMENT)) return 0.0f;
  if (is_native) {
    const float e = ZENDNNL_DETAIL_FAST_EXP(x), n = e * (e + 2.0f);
    return x * ZENDNNL_DETAIL_DIVIDE(n, n + 2.0f);
  }
  const ZD(power) e = ZD(exp_of)(x);
  const ZD(pair) n = ZD(multiply)(e.mantissa, ZD(plus)(ZD(value)(e), 2.0f));
  return ZD_LDEXP(x * ZD(divide)(n, ZD(plus)(ZD(times_pow2)(n, e.exponent), 2.0f)).high, e.exponent);
}

ZENDNNL_DEVICE float ZD(pow)(float x, float alpha, float beta, bool is_native) {
  if (alpha == 0.0f || beta == 0.0f) return alpha;
  const bool is_whole = ZENDNNL_DETAIL_F32(rint)(beta) == beta;
  if (x < 0.0f && !is_whole) return NAN;
  if (is_whole && ZENDNNL_DETAIL_F32(rint)(0.5f * beta) != 0.5f * beta)
    alpha *= ZENDNNL_DETAIL_F32(copysign)(1.0f, x);
  const float a = ZD_ABS(x);
  if (a == 0.0f || a == INFINITY) return alpha * ((a == 0.0f) == (beta > 0.0f) ? 0.0f : INFINITY);
  if (is_native)
    return ZENDNNL_DETAIL_PRODUCT(alpha, ZENDNNL_DETAIL_FAST_EXP(beta * ZENDNNL_DETAIL_F32(log)(a)));
  // A larger exponent would give the same result, but its product might overflow.
  const ZD(power) power = ZD(exp)(ZD(multiply)(ZD(log)(a), ZD(pair_of)(ZD(clip)(beta, -1e30f, 1e30f), 0.0f)));
  int exponent;
  const float mantissa = ZENDNNL_DETAIL_F32(frexp)(alpha, &exponent);
  return ZD_LDEXP(mantissa * power.mantissa.high, power.exponent + exponent);
}

/// An element-wise function, with oneDNN's meaning of `alpha` and `beta`, which must be ones that the CPU
/// takes: finite but for the bounds of a clip, with no subnormal alpha for soft ReLU or hard swish, nor zero
/// for the first. Any other id gives NaN. Where the id and the accuracy are constants, only their own code is
/// left.
ZENDNNL_DEVICE float zendnnl_device_eltwise(unsigned algorithm, int accuracy, float x, float alpha,
                                            float beta) {
  const bool is_native = accuracy == ZENDNNL_ACCURACY_NATIVE;
  if (x != x) return x;
  switch (algorithm) {
    case ZENDNNL_ELTWISE_RELU:
    case ZENDNNL_ELTWISE_RELU_USE_DST_FOR_BWD:
      return x < 0.0f ? ZD(gated)(x, alpha) : x;
    case ZENDNNL_ELTWISE_TANH:
    case ZENDNNL_ELTWISE_TANH_USE_DST_FOR_BWD:
      return is_native ? ZENDNNL_DETAIL_F32(tanh)(x) : ZD(tanh)(x);
    case ZENDNNL_ELTWISE_ELU:
    case ZENDNNL_ELTWISE_ELU_USE_DST_FOR_BWD:
      if (x >= 0.0f) return x;
      return alpha *
             (is_native ? ZENDNNL_DETAIL_F32(expm1)(x) : ZD(plus)(ZD(value)(ZD(exp_of)(x)), -1.0f).high);
    case ZENDNNL_ELTWISE_SQUARE:
      return ZENDNNL_DETAIL_PRODUCT(x, x);
    case ZENDNNL_ELTWISE_ABS:
      return ZD_ABS(x);
    case ZENDNNL_ELTWISE_SQRT:
    case ZENDNNL_ELTWISE_SQRT_USE_DST_FOR_BWD:
      return ZENDNNL_DETAIL_SQRT(x);
    case ZENDNNL_ELTWISE_LINEAR:
      return ZD(line)(x, alpha, beta);
    case ZENDNNL_ELTWISE_SOFT_RELU:
      return ZD(soft_relu)(x, alpha, is_native);
    case ZENDNNL_ELTWISE_HARDSIGMOID:
      return ZD(clip)(ZD(line)(x, alpha, beta), 0.0f, 1.0f);
    case ZENDNNL_ELTWISE_HARDSWISH:
      return ZD(gated)(x, ZD(clip)(ZD(line)(x, alpha, beta), 0.0f, 1.0f));
    case ZENDNNL_ELTWISE_LOGISTIC:
    case ZENDNNL_ELTWISE_LOGISTIC_USE_DST_FOR_BWD:
      return ZD(times_sigmoid)(1.0f, ZD(pair_of)(x, 0.0f), is_native);
    case ZENDNNL_ELTWISE_SWISH:
      return alpha == 0.0f ? 0.5f * x : ZD(times_sigmoid)(x, ZD(exact_product)(x, alpha), is_native);
    case ZENDNNL_ELTWISE_GELU_TANH:
      return ZD(times_sigmoid)(x, ZD(pair_of)(x * ZD_FMA(x * x, 0.0713548163f, 1.59576912f), 0.0f),
                               is_native);
    case ZENDNNL_ELTWISE_GELU_ERF:
      return ZD(gelu_erf)(x, is_native);
    case ZENDNNL_ELTWISE_EXP:
    case ZENDNNL_ELTWISE_EXP_USE_DST_FOR_BWD:
      return is_native ? ZENDNNL_DETAIL_FAST_EXP(x) : ZD(value)(ZD(exp_of)(x)).high;
    case ZENDNNL_ELTWISE_LOG:
      // Every platform gives the right limits.
      return is_native || x <= 0.0f || x == INFINITY ? ZENDNNL_DETAIL_F32(log)(x) : ZD(log)(x).high;
    case ZENDNNL_ELTWISE_CLIP:
    case ZENDNNL_ELTWISE_CLIP_V2:
    case ZENDNNL_ELTWISE_CLIP_V2_USE_DST_FOR_BWD:
      return ZD(clip)(x, alpha, beta);
    case ZENDNNL_ELTWISE_POW:
      return ZD(pow)(x, alpha, beta, is_native);
    case ZENDNNL_ELTWISE_ROUND:
      return ZENDNNL_DETAIL_F32(rint)(x);
    case ZENDNNL_ELTWISE_MISH:
      return ZD(mish)(x, is_native);
    default:
      return NAN;
  }
}

/// A function of two values. A comparison gives 1 or 0, and the maximum and the minimum keep NaN. Any other
/// id gives NaN.
ZENDNNL_DEVICE float zendnnl_device_binary(unsigned algorithm, float x, float y) {
  switch (algorithm) {
    case ZENDNNL_BINARY_ADD:
      return x + y;
    case ZENDNNL_BINARY_SUB:
      return x - y;
    case ZENDNNL_BINARY_MUL:
      return ZENDNNL_DETAIL_PRODUCT(x, y);
    case ZENDNNL_BINARY_DIV:
      return ZENDNNL_DETAIL_DIVIDE(x, y);
    case ZENDNNL_BINARY_MAX:
      return x > y || x != x ? x : y;
    case ZENDNNL_BINARY_MIN:
      return x < y || x != x ? x : y;
    case ZENDNNL_BINARY_GE:
      return x >= y;
    case ZENDNNL_BINARY_GT:
      return x > y;
    case ZENDNNL_BINARY_LE:
      return x <= y;
    case ZENDNNL_BINARY_LT:
      return x < y;
    case ZENDNNL_BINARY_EQ:
      return x == y;
    case ZENDNNL_BINARY_NE:
      return x != y;
    default:
      return NAN;
  }
}

/// x where the condition is not zero, and y elsewhere.
ZENDNNL_DEVICE float zendnnl_device_select(float condition, float x, float y) {
  return condition != 0.0f ? x : y;
}

/// A whole chain on one value, with the elements of the operands that its steps take. In OpenCL, both
/// pointers are to private memory.
ZENDNNL_DEVICE float zendnnl_device_chain(const zendnnl_chain* chain, float x, const float* operands) {
  for (unsigned index = 0; index < chain->step_count; ++index) {
    const zendnnl_chain_step step = chain->steps[index];
    if (step.algorithm == ZENDNNL_BINARY_SELECT) {
      x = zendnnl_device_select(operands[0], x, operands[1]);
      operands += 2;
    } else if (step.algorithm >= ZENDNNL_BINARY_ADD) {
      x = zendnnl_device_binary(step.algorithm, x, *operands++);
    } else {
      x = zendnnl_device_eltwise(step.algorithm, chain->accuracy, x, step.alpha, step.beta);
    }
  }
  return x;
}

#undef ZD
#undef ZD_FMA
#undef ZD_ABS
#undef ZD_LDEXP
#undef ZD_MAX_ARGUMENT
#undef ZD_MIN_NATIVE_ARGUMENT

#endif  // Not C.
#endif  // ZENDNNL_DEVICE_H_
