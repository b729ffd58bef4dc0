"""The C++ half of a cxx bridge."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def cxx_bridge(name, src, library, **attributes):
    """A `cc_library` with the header NAME.h.

    Args:
      name: The name of the library and of its header.
      src: The Rust file that holds the `#[cxx::bridge]` module.
      library: The `rust_static_library` that is built from it. With a plain `rust_library`,
        the symbols of cxx's runtime would stay undefined.
      **attributes: Passed to `cc_library`.
    """
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [name + ".h", name + ".cc"],
        cmd = "$(execpath //tools/cxxgen) $< $(OUTS)",
        tools = ["//tools/cxxgen"],
    )
    cc_library(
        name = name,
        srcs = [name + ".cc"],
        hdrs = [name + ".h"],
        linkstatic = True,
        deps = [library, "@zendnnl_dev_crates//:cxx_runtime"],
        **attributes
    )
