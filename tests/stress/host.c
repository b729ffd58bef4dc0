#include "tests/stress/host.h"

#include <dlfcn.h>
#include <string.h>

struct library library;

void load_library(void) {
  CHECK(library.handle = dlopen(library.path, RTLD_NOW));
#define LOAD(name) CHECK(library.name = dlsym(library.handle, "zendnnl_" #name));
  FUNCTIONS(LOAD)
}

// Small whole numbers, so that every sum is exact. The columns repeat, so that checking costs little.
enum { PERIOD = 7, UNTOUCHED = 0xff };

static float weight(const layer* layer, int row, int col) {
  return ((row + 3 * col) % PERIOD - 2) * (1 + layer->seed % 1000);
}

static float activation(int row, int col) { return (row + col) % 3 - 1 + (col == row); }

static void fill(char* place, size_t index, float value) {
  memcpy(place + index * sizeof value, &value, sizeof value);
}

layer new_layer(int k, int n, int seed, int skew) {
  const layer made = {k, n, seed, skew, malloc(skew + sizeof(float) * k * n)};
  CHECK(made.memory);
  for (int i = 0; i < k * n; ++i) fill(made.memory + skew, i, weight(&made, i / n, i % n));
  return made;
}

zendnnl_tensor weights_of(const layer* layer) {
  return zendnnl_matrix(layer->memory + layer->skew, ZENDNNL_F32, layer->k, layer->n);
}

zendnnl_status try_layer(const layer* layer, int m, zendnnl_storage storage, const zendnnl_weights* handle) {
  const int k = layer->k, n = layer->n;
  char* const memory = malloc(layer->skew + sizeof(float) * m * (k + n));
  CHECK(memory);
  char *const a = memory + layer->skew, *const c = a + sizeof(float) * m * k;
  for (int i = 0; i < m * k; ++i) fill(a, i, activation(i / k, i % k));
  memset(c, UNTOUCHED, sizeof(float) * m * n);

  zendnnl_matmul_desc product = {
      .size = sizeof product,
      .a = zendnnl_matrix(a, ZENDNNL_F32, m, k),
      .c = zendnnl_matrix(c, ZENDNNL_F32, m, n),
      .packed_b = handle,
      .b_storage = storage,
  };
  if (!handle) product.b = weights_of(layer);
  const zendnnl_status status = library.matmul(NULL, &product);

  for (int row = 0; row < m; ++row) {
    float expected[PERIOD] = {0};
    for (int i = 0; i < k * PERIOD; ++i)
      expected[i % PERIOD] += activation(row, i / PERIOD) * weight(layer, i / PERIOD, i % PERIOD);
    if (status != ZENDNNL_OK) memset(expected, UNTOUCHED, sizeof expected);
    for (int col = 0; col < n; ++col)
      CHECK(!memcmp(c + sizeof(float) * (row * n + col), &expected[col % PERIOD], sizeof(float)));
  }
  free(memory);
  return status;
}

void in_threads(int count, size_t stack_bytes, void* (*work)(void* number)) {
  pthread_t threads[count];
  pthread_attr_t attributes;
  CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_bytes));
  for (intptr_t i = 0; i < count; ++i) CHECK(!pthread_create(&threads[i], &attributes, work, (void*)i));
  for (int i = 0; i < count; ++i) CHECK(!pthread_join(threads[i], NULL));
}

long status_field(const char* name) {
  FILE* const status = fopen("/proc/self/status", "r");
  char line[256];
  CHECK(status);
  do CHECK(fgets(line, sizeof line, status));
  while (strncmp(line, name, strlen(name)));
  fclose(status);
  return atol(line + strlen(name));
}
