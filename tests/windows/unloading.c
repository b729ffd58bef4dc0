// FreeLibrary must leave the DLL mapped once it has started workers, as they sleep in its code.

#include <stdio.h>
#include <windows.h>

#include "zendnnl.h"

enum { n = 256 };

int main(void) {
  static float a[n * n], c[n * n];
  SetEnvironmentVariableA("ZENDNNL_NUM_THREADS", "2");
  const HMODULE library = LoadLibraryA("zendnnl.dll");
  __typeof__(&zendnnl_matmul) matmul = (void*)GetProcAddress(library, "zendnnl_matmul");
  const zendnnl_matmul_desc product = {
      .size = sizeof product,
      .a = zendnnl_matrix(a, ZENDNNL_F32, n, n),
      .b = zendnnl_matrix(a, ZENDNNL_F32, n, n),
      .c = zendnnl_matrix(c, ZENDNNL_F32, n, n),
  };
  if (!matmul || matmul(NULL, &product) != ZENDNNL_OK) return 1;
  FreeLibrary(library);
  const bool is_mapped = GetModuleHandleA("zendnnl.dll") == library;
  puts(is_mapped ? "the library stays mapped" : "the library is gone");
  return !is_mapped;
}
