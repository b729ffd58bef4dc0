# shellcheck shell=bash
# Every Bazel target builds, and every test passes under Cargo.

tools/bazel build //...
cargo test --locked
