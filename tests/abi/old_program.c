// A program that was compiled with the header of an earlier release, and runs on this one's library.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TEXT(path) #path
// clang-format off
#define HEADER(release) TEXT(tests/abi/release/zendnnl.h)
// clang-format on
#include HEADER(RELEASE)

#define CHECK(condition)                                                                        \
  do {                                                                                          \
    if (!(condition)) {                                                                         \
      fprintf(stderr, "line %d: failed: %s: %s\n", __LINE__, #condition, zendnnl_last_error()); \
      exit(EXIT_FAILURE);                                                                       \
    }                                                                                           \
  } while (0)

// A copy that ends where the memory does, so that reading a field of a later release is a fault.
static const void* at_the_edge(const void* value, size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  char* const start = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED && bytes <= page && !mprotect(start + page, page, PROT_NONE));
  return memcpy(start + page - bytes, value, bytes);
}
#define EDGE(value) at_the_edge(&(value), sizeof(value))
#define HOLDS(array, ...) (!memcmp(array, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__})))

static const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, -1, 2, 0, 3, 1};

static zendnnl_matmul_desc product_into(float* c) {
  return (zendnnl_matmul_desc){.size = sizeof(zendnnl_matmul_desc),
                               .a = zendnnl_matrix(a, ZENDNNL_F32, 2, 3),
                               .b = zendnnl_matrix(b, ZENDNNL_F32, 3, 2),
                               .c = zendnnl_matrix(c, ZENDNNL_F32, 2, 2)};
}

static void multiplies(void) {
  float c[4];
  zendnnl_matmul_desc product = product_into(c);
  product.b_storage = ZENDNNL_STORAGE_CONSTANT, product.b_version = 7;
  CHECK(zendnnl_matmul(NULL, EDGE(product)) == ZENDNNL_OK && HOLDS(c, 14, 2, 32, 2));

  const int8_t integers[] = {1, -1, 2, 0, 3, 1};
  const float scales[] = {0.5f, 2};
  const zendnnl_quantization quantization = {.scales = zendnnl_matrix(scales, ZENDNNL_F32, 1, 2)};
  product.b = zendnnl_matrix(integers, ZENDNNL_S8, 3, 2), product.b_quantization = EDGE(quantization);
  CHECK(zendnnl_matmul(NULL, EDGE(product)) == ZENDNNL_OK && HOLDS(c, 7, 4, 16, 4));
}

static void gives_arrays(void) {
  float c[3][4];
  const float two = 2;
  zendnnl_matmul_desc products[] = {product_into(c[0]), product_into(c[1]), product_into(c[2])};
  products[1].alpha = &two;
  const zendnnl_group_matmul_desc group = {.size = sizeof group, .products = EDGE(products), .count = 3};
  CHECK(zendnnl_group_matmul(NULL, EDGE(group)) == ZENDNNL_OK);
  CHECK(HOLDS(c, 14, 2, 32, 2, 28, 4, 64, 4, 14, 2, 32, 2));

  const int32_t indices[] = {2, 0};
  zendnnl_embedding_desc look_ups[2];
  for (int i = 0; i < 2; ++i) {
    look_ups[i] = (zendnnl_embedding_desc){.size = sizeof *look_ups,
                                           .table = zendnnl_matrix(a, ZENDNNL_F32, 3, 2),
                                           .indices = zendnnl_vector(indices + i, ZENDNNL_S32, 1),
                                           .output = zendnnl_matrix(c[i], ZENDNNL_F32, 1, 2)};
  }
  CHECK(zendnnl_embedding(NULL, EDGE(look_ups), 2) == ZENDNNL_OK && HOLDS(c[0], 5, 6) && HOLDS(c[1], 1, 2));
}

static void count_regions(void* host, int32_t count, void (*work)(void*), void* argument) {
  ++*(int*)host;
  while (count-- > 0) work(argument);
}

static void has_an_executor(void) {
  enum { SIDE = 256 };
  static float ones[SIDE * SIDE], sums[SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE; ++i) ones[i] = 1;
  int regions = 0;
  const zendnnl_context_desc settings = {
      .size = sizeof settings, .threads = 3, .executor = count_regions, .host = &regions};
  zendnnl_context* context;
  CHECK(zendnnl_context_create(EDGE(settings), &context) == ZENDNNL_OK &&
        zendnnl_context_threads(context) == 3);

  const zendnnl_call call = {.size = sizeof call, .context = context};
  const zendnnl_tensor square = zendnnl_matrix(ones, ZENDNNL_F32, SIDE, SIDE);
  const zendnnl_matmul_desc product = {
      .size = sizeof product, .a = square, .b = square, .c = zendnnl_matrix(sums, ZENDNNL_F32, SIDE, SIDE)};
  CHECK(zendnnl_matmul(EDGE(call), EDGE(product)) == ZENDNNL_OK && regions > 0);
  for (int i = 0; i < SIDE * SIDE; ++i) CHECK(sums[i] == SIDE);
  zendnnl_context_destroy(context);
}

// An empty description is refused for what it says, and a shorter one for its size.
#define CHECK_SIZE(type, call)                                                              \
  do {                                                                                      \
    type empty = {.size = sizeof empty};                                                    \
    const type* desc = EDGE(empty);                                                         \
    CHECK((call) == ZENDNNL_OK || !strstr(zendnnl_last_error(), "that of the struct"));     \
    empty.size = sizeof empty.size, desc = EDGE(empty);                                     \
    CHECK((call) == ZENDNNL_INVALID && strstr(zendnnl_last_error(), "that of the struct")); \
    zendnnl_set_last_error("");                                                             \
  } while (0)

static void has_each_size_accepted(void) {
  zendnnl_comparison comparison;
  zendnnl_ukernel* kernel;
  CHECK_SIZE(zendnnl_attention_desc, zendnnl_attention(NULL, desc));
  CHECK_SIZE(zendnnl_batch_norm_desc, zendnnl_batch_norm(NULL, desc));
  CHECK_SIZE(zendnnl_compare_desc, zendnnl_compare(NULL, desc, &comparison));
  CHECK_SIZE(zendnnl_conv_desc, zendnnl_conv(NULL, desc));
  CHECK_SIZE(zendnnl_dynamic_quantize_desc, zendnnl_dynamic_quantize(NULL, desc, 1));
  CHECK_SIZE(zendnnl_elementwise_desc, zendnnl_elementwise(NULL, desc));
  CHECK_SIZE(zendnnl_norm_desc, zendnnl_norm(NULL, desc));
  CHECK_SIZE(zendnnl_pool_desc, zendnnl_pool(NULL, desc));
  CHECK_SIZE(zendnnl_reorder_desc, zendnnl_reorder(NULL, desc));
  CHECK_SIZE(zendnnl_rotary_desc, zendnnl_rotary(NULL, desc));
  CHECK_SIZE(zendnnl_softmax_desc, zendnnl_softmax(NULL, desc));
  CHECK_SIZE(zendnnl_ukernel_desc, zendnnl_ukernel_create(NULL, desc, &kernel));

  const zendnnl_ukernel_desc tiny = {.size = sizeof tiny,
                                     .m = 1,
                                     .k = 1,
                                     .n = 1,
                                     .batch_size = 1,
                                     .a_type = ZENDNNL_F32,
                                     .b_type = ZENDNNL_F32,
                                     .d_type = ZENDNNL_F32};
  CHECK(zendnnl_ukernel_create(NULL, EDGE(tiny), &kernel) == ZENDNNL_OK);
  CHECK_SIZE(zendnnl_ukernel_args, zendnnl_ukernel_run(kernel, desc, NULL));
  zendnnl_ukernel_destroy(kernel);
}

int main(void) {
  multiplies();
  gives_arrays();
  has_an_executor();
  has_each_size_accepted();
}
