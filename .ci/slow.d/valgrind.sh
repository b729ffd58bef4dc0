# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The tests of the crates that have `unsafe` code, under memcheck. It has no AVX-512, and hides that from them.

valgrind=$(conda_folder valgrind)
ensure "$valgrind" "installing valgrind from conda-forge" install_conda_packages valgrind

# memcheck TARGET ARGUMENT...
memcheck() {
  tools/bazel build "$1"
  cp --force "$(tools/bazel cquery --noshow_progress --output=files "$1")" "$work/test"
  ZENDNNL_TEST_ONE_IN=20 "$valgrind/bin/valgrind" --quiet --error-exitcode=1 --fair-sched=yes --leak-check=full \
    --show-leak-kinds=definite --errors-for-leak-kinds=definite "$work/test" "${@:2}"
}

memcheck //zendnnl/simd:conformance --quiet
memcheck //zendnnl/capi:capi_test --quiet
memcheck //zendnnl/kernels/gemm:gemm_test --quiet lane_model size_of_the_caches
memcheck //tests:operators --quiet "${large_tests[@]/#/--skip=}"
# valgrind has no flush-to-zero mode.
memcheck //tests:host --quiet --skip=floating_point_mode
memcheck //tests/gtest/api:archive_test --gtest_brief=1 --gtest_filter='-Settings*:*DeathTest*'
