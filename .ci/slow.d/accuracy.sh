# shellcheck shell=bash
# The element-wise functions against their error bounds: on every f32, and with unusual parameters on one in 101.

tools/bazel run //tools/accuracy
tools/bazel run //tools/accuracy -- --unusual --step=101
