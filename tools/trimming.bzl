"""The flags that leave operators or instruction sets out of the library, and the one that renames it."""

load("//third_party:rules.bzl", "choice_flag")

_OPS = "matmul grp_matmul micro_kernel reorder embag normalization sdpa rotary softmax eltwise conv pool compare".split(" ")

# For each highest instruction set, the first one that is left out.
_EXTENSIONS = {"avx2": ["avx512"], "avx512": [], "x86_64": ["avx2"]}

def _ops(ctx):
    for op in ctx.build_setting_value or [""]:
        if op not in _OPS:
            fail("--{} has '{}'; expected some of {}".format(ctx.label, op, ",".join(_OPS)))

_ops_flag = rule(implementation = _ops, build_setting = config.string_list(flag = True))

def _name(ctx):
    name = ctx.build_setting_value
    if not name.replace("_", "").replace("-", "").isalnum():
        fail("--{} is '{}'; expected letters, digits, '_' and '-'".format(ctx.label, name))
    return [platform_common.TemplateVariableInfo({"LIBRARY_NAME": name})]

_name_flag = rule(implementation = _name, build_setting = config.string(flag = True))

# buildifier: disable=unnamed-macro
def trimming_flags():
    """Declares `:ops`, `:chip_extension` and `:library_name`."""
    public = ["//visibility:public"]
    _name_flag(name = "library_name", build_setting_default = "zendnnl", visibility = public)
    _ops_flag(name = "ops", build_setting_default = _OPS, visibility = public)
    for op in _OPS:
        native.config_setting(name = "with_" + op, flag_values = {":ops": op})
    choice_flag(name = "chip_extension", build_setting_default = "avx512", values = _EXTENSIONS.keys(), visibility = public)
    for extension in _EXTENSIONS:
        native.config_setting(name = "up_to_" + extension, flag_values = {":chip_extension": extension})

def _without(parts):
    return ['--cfg=zendnnl_without="{}"'.format(part) for part in parts]

def without_ops():
    """rustc's flags for the operators that are left out.

    Returns:
      A sum of selects.
    """
    flags = []
    for op in _OPS:
        flags += select({"//zendnnl:with_" + op: [], "//conditions:default": _without([op])})
    return flags

def without_extensions():
    """rustc's flags for the instruction sets that are left out."""
    return select({"//zendnnl:up_to_" + name: _without(parts) for name, parts in _EXTENSIONS.items()})
