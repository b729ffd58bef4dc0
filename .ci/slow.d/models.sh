# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The examples on real weights. Each fails if its error is too large.

tools/fetch_model sentence-transformers/all-MiniLM-L6-v2 "$work/minilm"
tools/bazel run //examples/models:feed_forward -- "$work/minilm"
