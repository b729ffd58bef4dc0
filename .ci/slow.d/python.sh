# shellcheck shell=bash
# The Python package: real models by both routes, quantised checkpoints, the manual's code, and each way to install it.

tools/python/run test
