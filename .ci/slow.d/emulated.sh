# shellcheck shell=bash
# Every ISA as machine code, each on a CPU that has no better one.

tests/emulated/run
