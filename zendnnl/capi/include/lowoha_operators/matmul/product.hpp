/// @file
/// From ZenDNN's terms for a product to the C API's.

#pragma once

#include <vector>

#include "lowoha_common.hpp"
#include "shapes.hpp"

namespace zendnnl::detail {

/// ZenDNN's six tables, in the shapes that they were given in.
struct tables_t {
  zendnnl_tensor src_scale, wei_scale, dst_scale, src_zp, wei_zp, dst_zp;
};

/// The arguments of matmul_direct.
struct operands_t {
  char layout;
  bool trans_a, trans_b;
  int m, n, k;
  float alpha;
  const void* src;
  int lda;
  const void* weight;
  int ldb;
  const void* bias;
  float beta;
  void* dst;
  int ldc;
  bool is_weights_const;
  lowoha::matmul::matmul_batch_params_t batch;
};

/// The description of a product, and what that points to.
class product_t {
 public:
  zendnnl_matmul_desc desc = blank<zendnnl_matmul_desc>();
  float alpha = 1;
  std::vector<zendnnl_post_op> post_ops;

  product_t() { desc.alpha = &alpha; }
  product_t(const product_t&) = delete;
  product_t& operator=(const product_t&) = delete;

  /// Fills it from the direct API's arguments.
  status_t describe(const operands_t& given, const lowoha::matmul::matmul_params& params) {
    if (!check(given, params)) return status_t::failure;
    const auto& [batch_a, batch_b, stride_a, stride_b, stride_c] = given.batch;
    const auto& types = params.dtypes;
    const bool by_columns = given.layout == 'c' || given.layout == 'C';
    const int batch = batch_a == 0 || batch_b == 0 ? 0 : std::max(batch_a, batch_b);
    lay_out(desc.a, given.src, types.src, {batch_a, given.m, given.k}, given.trans_a != by_columns, given.lda,
            stride_a);
    lay_out(desc.b, given.weight, types.wei, {batch_b, given.k, given.n}, given.trans_b != by_columns,
            given.ldb, stride_b);
    lay_out(desc.c, given.dst, types.dst, {batch, given.m, given.n}, by_columns, given.ldc, stride_c);
    if (given.bias) desc.bias = view<signed_sizes_t>(given.bias, or_f32(types.bias), {given.n});
    if (params.packing.pack_format_b == 1)
      desc.b.data_type = types.wei == data_type_t::s8 ? ZENDNNL_Q8_0 : ZENDNNL_Q4_0;
    if (given.is_weights_const) desc.b_storage = ZENDNNL_STORAGE_CONSTANT;
    if (params.mem_format_b == 'r') desc.b_storage |= ZENDNNL_STORAGE_PREPACKED;
    alpha = given.alpha;
    desc.beta = given.beta;
    desc.group_size = params.group_size;

    for (const auto& post_op : params.postop_) {
      const float first = alpha_or_default(post_op.po_type, post_op.alpha);
      const status_t status = append(post_ops, post_op.po_type, first, post_op.beta,
                                     operand_of(post_op, {batch, given.m, given.n}));
      if (status != status_t::success) return status;
    }
    const auto& [src_scale, wei_scale, dst_scale, src_zp, wei_zp, dst_zp] = params.quant_params;
    if (params.dynamic_quant || src_scale.buff || wei_scale.buff || dst_scale.buff || src_zp.buff ||
        wei_zp.buff || dst_zp.buff) {
      const auto table = [](const auto& quant) { return view(quant.buff, quant.dt, quant.dims); };
      const auto scales = [](const auto& quant) {
        return view(quant.buff, quant.buff ? or_f32(quant.dt) : quant.dt, quant.dims);
      };
      quantize({scales(src_scale), scales(wei_scale), scales(dst_scale), table(src_zp), table(wei_zp),
                table(dst_zp)},
               types.compute, params.dynamic_quant);
    }
    finish();
    return status_t::success;
  }

  /// Adds the tables, once the operands and the post-ops are there. One without data is absent.
  void quantize(const tables_t& tables, data_type_t compute, bool is_dynamic) {
    const bool has_floats = desc.a.data_type <= ZENDNNL_BF16;
    // As in ZenDNN, the flag means nothing under float weights.
    desc.is_dynamic = is_dynamic && has_floats && desc.b.data_type > ZENDNNL_BF16;
    if (desc.is_dynamic || (has_floats && tables.src_scale.data)) {
      const bool is_unsigned = tables.src_zp.data && (is_dynamic || tables.src_zp.data_type == ZENDNNL_U8);
      desc.quantize_a_to = is_unsigned ? ZENDNNL_U8 : ZENDNNL_S8;
      if (compute != data_type_t::none) desc.quantize_a_to = static_cast<int>(compute);
    }
    of_a_ = {shaped(tables.src_scale, true), shaped(tables.src_zp, true), {}};
    of_b_ = {shaped(tables.wei_scale, false), shaped(tables.wei_zp, false), {}};
    of_c_ = {{}, shaped(tables.dst_zp, false), {}};

    // A zero point in floats is added after the scale, to codes that are centred on 8.
    if (desc.b.data_type == ZENDNNL_U4 && of_b_.zero_points.data &&
        of_b_.zero_points.data_type <= ZENDNNL_BF16) {
      static constexpr int8_t centre = 8;
      of_b_.offsets = std::exchange(of_b_.zero_points, zendnnl_vector(&centre, ZENDNNL_S8, 1));
    }
    if (tables.dst_scale.data)
      post_ops.push_back({ZENDNNL_BINARY_MUL, 0, 0, shaped(tables.dst_scale, false), {}});
    desc.a_quantization = &of_a_;
    desc.b_quantization = &of_b_;
    desc.c_quantization = &of_c_;
  }

  void finish() {
    desc.post_ops = post_ops.data();
    desc.post_op_count = static_cast<int64_t>(post_ops.size());
  }

 private:
  static bool check(const operands_t& given, const lowoha::matmul::matmul_params& params) {
    const int layout = given.layout | 0x20, pack_format = params.packing.pack_format_b;
    if (layout != 'r' && layout != 'c') return fails("layout", "'r' or 'c'", given.layout);
    if (params.mem_format_a != 'n') return fails("mem_format_a", "'n'", params.mem_format_a);
    if (params.mem_format_b != 'n' && params.mem_format_b != 'r')
      return fails("mem_format_b", "'n' or 'r'", params.mem_format_b);
    const bool may_be_blocks = params.dtypes.wei == data_type_t::s8 || params.dtypes.wei == data_type_t::s4;
    if (pack_format != 0 && !(pack_format == 1 && may_be_blocks))
      return fails("pack_format_b", "0, or 1 with s8 or s4 weights", pack_format);
    return is_known("weight_cache_type", params.weight_cache_type, 0, 2) &&
           is_known("lowoha_algo", params.lowoha_algo, matmul_algo_t::none, matmul_algo_t::native_brgemm);
  }

  static void lay_out(zendnnl_tensor& tensor, const void* data, data_type_t type, shape_t shape,
                      bool by_columns, int64_t leading, size_t batch_stride) {
    const int64_t next = batch_stride == static_cast<size_t>(-1)
                             ? (by_columns ? shape.cols : shape.rows) * leading
                             : static_cast<int64_t>(batch_stride);
    tensor.data = data;
    tensor.data_type = static_cast<int>(type);
    tensor.rank = 3;
    tensor.shape[0] = shape.batch;
    tensor.shape[1] = shape.rows;
    tensor.shape[2] = shape.cols;
    tensor.strides[0] = next;
    tensor.strides[by_columns ? 1 : 2] = 1;
    tensor.strides[by_columns ? 2 : 1] = leading;
  }

  /// As in ZenDNN, floats whose type is not set are f32.
  static data_type_t or_f32(data_type_t type) { return type == data_type_t::none ? data_type_t::f32 : type; }

  static zendnnl_tensor operand_of(const lowoha::matmul::matmul_post_op& post_op, const shape_t& output) {
    const data_type_t type = or_f32(post_op.dtype);
    auto operand = post_op.dims.empty() ? view<signed_sizes_t>(post_op.buff, type, {output.rows, output.cols})
                                        : as_operand(view(post_op.buff, type, post_op.dims), output);
    if (post_op.leading_dim != -1 && (operand.rank == 2 || operand.rank == 3)) {
      int64_t* const strides = operand.strides + operand.rank - 2;
      strides[0] = post_op.leading_dim;
      strides[1] = 1;
      if (operand.rank == 3)
        strides[-1] =
            static_cast<int64_t>(static_cast<uint64_t>(operand.shape[1]) * static_cast<uint64_t>(strides[0]));
    }
    return operand;
  }

  zendnnl_tensor shaped(const zendnnl_tensor& table, bool is_of_a) const {
    if (!table.data && !(is_of_a && desc.is_dynamic && table.data_type != ZENDNNL_NONE)) return {};
    return as_table(table, is_of_a ? desc.a : desc.b, is_of_a);
  }

  // They are set, and pointed to, only by `quantize`.
  zendnnl_quantization of_a_, of_b_, of_c_;
};

}  // namespace zendnnl::detail
