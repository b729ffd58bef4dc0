/// A dense matrix, stored row after row.
static inline zendnnl_tensor zendnnl_matrix(const void* data, zendnnl_data_type data_type, int64_t rows, int64_t cols) {
  const zendnnl_tensor matrix = {data, data_type, 2, {rows, cols}, {cols, 1}};
  return matrix;
}

/// A dense tensor of one axis.
static inline zendnnl_tensor zendnnl_vector(const void* data, zendnnl_data_type data_type, int64_t count) {
  const zendnnl_tensor vector = {data, data_type, 1, {count}, {1}};
  return vector;
}

/// The transpose of what zendnnl_matrix gave. Nothing is copied.
static inline zendnnl_tensor zendnnl_transposed(zendnnl_tensor matrix) {
  const zendnnl_tensor turned = {matrix.data, matrix.data_type, 2, {matrix.shape[1], matrix.shape[0]}, {matrix.strides[1], matrix.strides[0]}};
  return turned;
}

#endif  // ZENDNNL_H_
