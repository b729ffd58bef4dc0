"""The header that says which back ends a build has."""

load("//third_party:backend.bzl", "BACKENDS", "for_each_backend")

_OPENING = """/// @file
/// 1 for each optional back end that this build has, and 0 for the others.

#pragma once
"""

# ZenDNN's clients may define these on the command line.
_MACRO = """
#undef ZENDNNL_DEPENDS_{name}
#define ZENDNNL_DEPENDS_{name} {value}
"""

def _write(ctx):
    macros = [_MACRO.format(name = name.upper(), value = int(name in ctx.attr.built)) for name in BACKENDS]
    ctx.actions.write(ctx.outputs.out, _OPENING + "".join(macros))

_config_header = rule(implementation = _write, attrs = {"built": attr.string_list(), "out": attr.output()})

def config_header(name, out):
    _config_header(name = name, built = for_each_backend("{}"), out = out)
