// The library keeps its unwind tables. Without them a fault in it would abort the host, in the place of an
// error, and no profiler or debugger would see who called it.

#include <stdio.h>
#include <unwind.h>

#include "zendnnl.h"

enum { n = 256 };

int main(void);

static _Unwind_Reason_Code look_for_main(struct _Unwind_Context* frame, void* has_found) {
  *(bool*)has_found |= _Unwind_GetRegionStart(frame) == (_Unwind_Ptr)main;
  return _URC_NO_REASON;
}

// The library calls this from deep inside a product.
static void walk_the_stack(void* has_found, int32_t count, void (*work)(void*), void* argument) {
  _Unwind_Backtrace(look_for_main, has_found);
  while (count--) work(argument);
}

int main(void) {
  static float a[n * n], c[n * n];
  bool has_found = false;
  const zendnnl_context_desc settings = {
      .size = sizeof settings, .threads = 2, .executor = walk_the_stack, .host = &has_found};
  zendnnl_context* context;
  if (zendnnl_context_create(&settings, &context) != ZENDNNL_OK) return 1;

  const zendnnl_call call = {.size = sizeof call, .context = context};
  const zendnnl_matmul_desc product = {
      .size = sizeof product,
      .a = zendnnl_matrix(a, ZENDNNL_F32, n, n),
      .b = zendnnl_matrix(a, ZENDNNL_F32, n, n),
      .c = zendnnl_matrix(c, ZENDNNL_F32, n, n),
  };
  if (zendnnl_matmul(&call, &product) != ZENDNNL_OK) return 1;
  zendnnl_context_destroy(context);
  puts(has_found ? "the stack unwinds through the library" : "unwinding stops inside the library");
  return !has_found;
}
