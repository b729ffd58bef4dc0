# shellcheck shell=bash
# The plug-in in three builds of llama.cpp: their own programs and tests of back ends, real models, and llama-cpp-python.

tools/llama/run test
