"""The warnings that the project's own C and C++ must be free of."""

WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
]
