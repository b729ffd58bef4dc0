"""A file that tells another build system what to link, and which release that is."""

load("//third_party:rules.bzl", "InjectedInfo")
load("//third_party/crates:table.bzl", "VERSION")
load(":abi.bzl", "ABI_VERSION")

def _escaped(text, specials):
    return "".join(["\\" + letter if letter in specials else letter for letter in text.elems()])

def _link_file(ctx):
    flags = ctx.attr._injected[InjectedInfo].flags
    ctx.actions.expand_template(template = ctx.file.template, output = ctx.outputs.out, substitutions = {
        "@ABI_VERSION@": ABI_VERSION,
        "@CMAKE_FLAGS@": "".join([_escaped(flag, "\\\"$") + ";" for flag in flags]),
        "@NAME@": ctx.attr._name[platform_common.TemplateVariableInfo].variables["LIBRARY_NAME"],
        "@PKG_CONFIG_FLAGS@": "".join([_escaped(flag, "\\\"'# ") + " " for flag in flags]),
        "@VERSION@": VERSION,
    })

link_file = rule(
    implementation = _link_file,
    attrs = {
        "out": attr.output(),
        "template": attr.label(allow_single_file = True),
        "_injected": attr.label(default = "//third_party:injected"),
        "_name": attr.label(default = "//zendnnl:library_name"),
    },
)
