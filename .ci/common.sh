# shellcheck shell=bash
# What .ci/run and .ci/slow share. They run from the top of the checkout.

# shellcheck source=tools/launcher/cache.sh
source tools/launcher/cache.sh
# shellcheck source=tools/launcher/cargo.sh
source tools/launcher/cargo.sh
# shellcheck source=tools/launcher/debian.sh
source tools/launcher/debian.sh

step() { printf '\n== %s (at %d s)\n' "$*" $SECONDS; }

# The pinned cargo, with its clippy and rustfmt. tools/bazel must have run.
cargo() {
  local tools
  tools=$(conda_folder conda)
  PATH=$tools/bin:$PATH CXX=$tools/bin/x86_64-conda-linux-gnu-g++ pinned_cargo "$tools" "$@"
}

# copy_checkout FOLDER: the sources as they stand, with what is not committed yet.
copy_checkout() {
  mkdir -p "$1"
  git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory="$1"
}

# expect passes|fails TEXT COMMAND...: the command ends so, and prints that text.
expect() {
  local outcome=passes output
  output=$("${@:3}" 2>&1) || outcome=fails
  if [[ $outcome != "$1" || $output != *"$2"* ]]; then
    echo "$output"
    die "expected that '${*:3}' $1, and says: $2"
  fi
  echo "ok: $2"
}

# Sets $prebuilt to a folder with conda-forge's oneDNN and BLIS, and $prebuilt_xsmm to one with Debian's libxsmm.
install_prebuilt_backends() {
  prebuilt=$(conda_folder injected)
  ensure "$prebuilt" "installing oneDNN and BLIS from conda-forge" install_conda_packages injected
  use_debian_packages libxsmm "unpacking libxsmm from Debian"
  # shellcheck disable=SC2034 # the callers read it
  prebuilt_xsmm=$(debian_folder libxsmm)/usr
}

# test_backends FLAG...: every suite that reaches a back end. Each fails if one that the flags add ran nothing.
test_backends() { tools/bazel test "$@" //tests:operators //tests/gtest/api:all //tools/benchdnn:cli; }

# runs_alone TREE: a C program links the installed archive with the machine's gcc and what pkg-config says, and the
# libraries show only our own symbols.
runs_alone() {
  local consumers symbols lib=$1/zendnnl/lib
  consumers=$(conda_folder consumers)
  ensure "$consumers" "installing CMake, Ninja and pkg-config from conda-forge" install_conda_packages consumers
  "$consumers/bin/pkg-config" --cflags --libs "$lib/pkgconfig/zendnnl_archive.pc" |
    xargs gcc tests/install/backends.c -o "$1/program" || return
  symbols=$(nm -D --defined-only "$lib/libzendnnl.so" && nm -g --defined-only "$lib/libzendnnl_archive.a") || return
  ! awk 'NF == 3 && $3 !~ /^zendnnl_/' <<<"$symbols" | grep . || die "found symbols without the prefix"
  "$1/program"
}

# The tests of //tests:operators that have large shapes of their own, too slow for an emulator.
# shellcheck disable=SC2034 # the callers read it
large_tests=(a_long_sequence a_sample_of_all_inputs in_any_company large_products no_earlier_call_leaks over_a_long_sum
  parallel_products_may sums_of_16_bit_floats a_very_long_sum a_sum_past_the_limit the_batch_of_a_micro_kernel
  each_group_of_128)
