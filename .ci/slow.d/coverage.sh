# shellcheck shell=bash
# One report for both languages.

tools/zendnnl_build.sh --coverage
for file in zendnnl/kernels/gemm/src/driver/mod.rs zendnnl/capi/src/matmul.rs zendnnl/capi/include/memory/tensor.hpp; do
  sed -n "\|^SF:.*$file$|,/^end_of_record/p" build/coverage/lcov.info | grep -E '^LH:[1-9]' || die "no line of $file ran"
  find build/coverage/html -path "*${file#zendnnl/}.gcov.html" | grep . || die "$file has no page"
done
