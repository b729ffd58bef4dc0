// What the cases share: the loaded library, and products whose answers are known exactly.

#ifndef TESTS_STRESS_HOST_H_
#define TESTS_STRESS_HOST_H_

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "zendnnl.h"

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      _Exit(EXIT_FAILURE);                                                    \
    }                                                                         \
  } while (0)

#define FUNCTIONS(EACH) \
  EACH(context_threads) \
  EACH(last_error)      \
  EACH(matmul)          \
  EACH(weights_create)  \
  EACH(weights_destroy)

#define DECLARE(name) __typeof__(zendnnl_##name)* name;
extern struct library {
  const char* path;
  void* handle;
  FUNCTIONS(DECLARE)
} library;

void load_library(void);

// K x N weights that follow from a seed. They start `skew` bytes into their allocation, as do the other
// operands.
typedef struct {
  int k, n, seed, skew;
  char* memory;
} layer;

layer new_layer(int k, int n, int seed, int skew);
zendnnl_tensor weights_of(const layer* layer);

// Multiplies M rows by the layer, or by a handle to it. The output must be right, or else untouched.
zendnnl_status try_layer(const layer* layer, int m, zendnnl_storage storage, const zendnnl_weights* handle);

// Has each of some threads call `work` with its number, and waits for them.
void in_threads(int count, size_t stack_bytes, void* (*work)(void* number));

// A number from /proc/self/status.
long status_field(const char* name);

void soak(int seconds);

#endif  // TESTS_STRESS_HOST_H_
