# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# Each fuzzer for $FUZZ_SECONDS, by default ten minutes. A find is left in tests/fuzz/artifacts.

install_fuzzer() {
  local origin name version sha256
  read -r _ origin name version sha256 < <(pins fuzzer)
  PATH=$(conda_folder conda)/bin:$PATH CARGO_HOME=$cache/cargo tools/launcher/fetch_source "$origin" "$name" "$version" "$work/fuzzer.tgz"
  sha256sum --check --quiet <<<"$sha256 $work/fuzzer.tgz"
  tar -xf "$work/fuzzer.tgz" -C "$work"
  cargo install --quiet --locked --debug --root "$1" --path "$work/$name-$version"
}
fuzzer=$cache/fuzzer-$(pins fuzzer | digest)
ensure "$fuzzer" "installing cargo-fuzz" install_fuzzer
export PATH=$fuzzer/bin:$PATH RUSTC_BOOTSTRAP=1 TMPDIR=$work ZENDNNL_API_LOG_LEVEL=0

# The first byte of a file's seed chooses the operator. Its lines are the built-in ones, and the seeds of the tests.
mkdir -p tests/fuzz/artifacts "$work"/{benchdnn_files,c_api,settings}
git grep -hE '^ +"?[^ ]+( [^ ]+)*(, +[^,]*){4,}$' tools/benchdnn | grep -v '[(=]' | tr -d '";\\' | split --lines=2 - "$work/line"
for lines in "$work"/line*; do
  for choice in {0..12} 130 136; do
    { printf '%b' "\\0$(printf %o "$choice")" && cat "$lines"; } >"$work/benchdnn_files/${lines##*/}$choice"
  done
done
printf '%s\0' '{"log_levels": {"api": "info"}, "lru_cache": {"capacity": 3}, "profiler": {"enable_profiler": true},
  "runtime_variables": {"matmul": {"mm_kernel": "onednn", "weight_cache": 2}}}' 4,2 avx2 >"$work/settings/seed"

for target in ${FUZZ_TARGETS:-benchdnn_files c_api settings}; do
  # Guard pages take the place of a sanitizer. Debug assertions and overflow checks are on.
  cargo fuzz build --fuzz-dir tests/fuzz --sanitizer none --codegen-units 16 "$target"
  # Empty weights of 2³¹ columns want gigabytes for their tables. Under this limit, they get an error.
  prlimit --as=$((2 << 30)) tests/fuzz/target/*/release/"$target" "$work/$target" -artifact_prefix=tests/fuzz/artifacts/ \
    -max_total_time="${FUZZ_SECONDS:-600}" -timeout=20 -max_len=1024 -len_control=0 -close_fd_mask=3 -verbosity=0 \
    -print_funcs=0 -print_final_stats=1
done
