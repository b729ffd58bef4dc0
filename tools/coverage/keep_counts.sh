#!/usr/bin/env bash
# Stands in for the merger that Bazel would download. It keeps a test's raw counts, for `report` to merge.
set -euo pipefail

rm -f "$COVERAGE_DIR/gcov"
cp -r "$COVERAGE_DIR" "$TEST_UNDECLARED_OUTPUTS_DIR/counts"
touch "$COVERAGE_OUTPUT_FILE"
