# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The models pass, and fail once an ordering is weakened.

copy_checkout "$work"
models() { cargo test --locked --release --manifest-path "$work/tests/loom/Cargo.toml" "$@"; }
models
sed -i 's/store(IDLE, Release)/store(IDLE, Relaxed)/' "$work/zendnnl/runtime/src/slots.rs"
expect fails "Causality violation" models one_call_after_another -- --nocapture
