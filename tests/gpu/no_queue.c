// Prints why a runner cannot be made without a queue. It does not link OpenCL itself.

#include <stdio.h>

#include "zendnnl_opencl.h"

int main(void) {
  zendnnl_opencl* runner = NULL;
  const zendnnl_status status = zendnnl_opencl_create(NULL, &runner);
  printf("%s: %s\n",
         status == ZENDNNL_UNSUPPORTED ? "UNSUPPORTED"
         : status == ZENDNNL_INVALID   ? "INVALID"
                                       : "?",
         zendnnl_opencl_last_error());
  return runner != NULL;
}
