# shellcheck shell=bash
# The package for Windows and the Rust suites, under Wine.

tests/windows/run
