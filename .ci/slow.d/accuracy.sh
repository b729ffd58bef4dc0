# shellcheck shell=bash
# The activations against their error bounds, on one f32 in 17.

tools/bazel run //tests:operators -- --ignored
