/// @file
/// As in ZenDNN, the names of these namespaces resolve in one another.

#pragma once

#if __cplusplus < 201703L
#error "zendnnl's C++ headers need -std=c++17 or later. zendnnl.h works with any C or C++."
#endif

namespace zendnnl {

namespace common {}
namespace error_handling {}
namespace memory {}
namespace ops {}
namespace profile {}

#define ZENDNNL_IMPORT_INTO(name)            \
  namespace name {                           \
  using namespace ::zendnnl::common;         \
  using namespace ::zendnnl::error_handling; \
  using namespace ::zendnnl::memory;         \
  using namespace ::zendnnl::ops;            \
  using namespace ::zendnnl::profile;        \
  }

ZENDNNL_IMPORT_INTO(common)
ZENDNNL_IMPORT_INTO(error_handling)
ZENDNNL_IMPORT_INTO(memory)
ZENDNNL_IMPORT_INTO(ops)
ZENDNNL_IMPORT_INTO(profile)
ZENDNNL_IMPORT_INTO(detail)
ZENDNNL_IMPORT_INTO(lowoha)
ZENDNNL_IMPORT_INTO(lowoha::conv)
ZENDNNL_IMPORT_INTO(lowoha::embag)
ZENDNNL_IMPORT_INTO(lowoha::matmul)
ZENDNNL_IMPORT_INTO(lowoha::normalization)
ZENDNNL_IMPORT_INTO(lowoha::pooling)
ZENDNNL_IMPORT_INTO(lowoha::reorder)
ZENDNNL_IMPORT_INTO(lowoha::sdpa)
ZENDNNL_IMPORT_INTO(lowoha::softmax)

#undef ZENDNNL_IMPORT_INTO

}  // namespace zendnnl
