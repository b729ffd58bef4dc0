"""The version in the shared library's soname."""

# It changes only if a program that was linked with an earlier release would no longer work: see tests/abi.
ABI_VERSION = "0"
