# shellcheck shell=bash
# macOS, iOS, Android, and Windows with MSVC: compiled, and linked where there is a linker.

tests/other_systems
