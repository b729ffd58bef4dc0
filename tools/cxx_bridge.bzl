"""The C++ half of a crate's cxx bridges."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def cxx_bridge(name, srcs, library, **attributes):
    """A `cc_library` with a header for each bridge: NAME.h for lib.rs, and MODULE.h for MODULE.rs.

    Args:
      name: The name of the library and of its first header.
      srcs: The Rust files, each of which holds one `#[cxx::bridge]` module.
      library: The `rust_static_library` that is built from them. With a plain `rust_library`,
        the symbols of cxx's runtime would stay undefined.
      **attributes: Passed to `cc_library`.
    """
    modules = [src.rpartition("/")[2].removesuffix(".rs") for src in srcs]
    stems = [name if module == "lib" else module for module in modules]
    for src, stem in zip(srcs, stems):
        native.genrule(
            name = stem + "_sources",
            srcs = [src],
            outs = [stem + ".h", stem + ".cc"],
            cmd = "$(execpath //tools/cxxgen) $< $(OUTS)",
            tools = ["//tools/cxxgen"],
        )
    cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        linkstatic = True,
        deps = ["@zendnnl_dev_crates//:cxx_runtime", library],
        **attributes
    )
