"""Rust targets whose third-party dependencies come from the package's Cargo.toml."""

load("@rules_rust//rust:defs.bzl", "rust_binary", "rust_library", "rust_shared_library", "rust_static_library", "rust_test")
load("//third_party/crates:crate.bzl", "crate_attributes")
load("//third_party/crates:table.bzl", "PACKAGES", "VERSION")

KERNEL_FLAGS = [
    # Unoptimised kernels are too slow even for debugging.
    "-Copt-level=3",
    # A symbol then names its instruction set, arithmetic and tile, for profilers and for tools/vectorization.
    "-Csymbol-mangling-version=v0",
]

# For code that checks results, and is never timed.
QUICK_TO_COMPILE = [
    "-Copt-level=1",
    "-Clto=off",
]

def _attributes(attributes, dev = False):
    package = PACKAGES[native.package_name()]
    result = {"edition": "2024", "rustc_env_files": ["//third_party/crates:rust_version"], "version": VERSION} | attributes
    if "crate" not in attributes and "srcs" not in attributes:
        result["srcs"] = native.glob(["src/**/*.rs"])
    for group, edges in [(package["group"], package.get("deps", [])), ("dev", package.get("test_deps", []) if dev else [])]:
        for name, value in crate_attributes(edges, "@zendnnl_{}_crates//".format(group)).items():
            result[name] = result.get(name, {}) | value if name == "aliases" else result.get(name, []) + value
    return result

def _optimized(attributes):
    """Unoptimised, the library is a hundred times slower, so the mode of the build around it does not count."""
    if PACKAGES[native.package_name()]["group"] != "library":
        return attributes
    flags = select({"//zendnnl:debugging": [], "//conditions:default": ["-Copt-level=3"]})
    return attributes | {"rustc_flags": flags + attributes.get("rustc_flags", [])}

def zendnnl_library(name, **attributes):
    """A library, named as in Cargo: `base` is the crate `zendnnl_base`."""
    attributes.setdefault("crate_name", "zendnnl_" + name)
    attributes.setdefault("visibility", ["//:__subpackages__"])
    rust_library(name = name, **_optimized(_attributes(attributes)))

def zendnnl_checked_library(name, deps, checked_deps = [], rustc_flags = [], **attributes):
    """A library, and a twin `NAME_checked` for tests, whose spans and scratch memory check every access.

    Args:
      name: as for `zendnnl_library`.
      deps: what both link.
      checked_deps: libraries that have such twins themselves. The twin links those.
      rustc_flags: for both.
      **attributes: for both.
    """
    attributes.setdefault("crate_name", "zendnnl_" + name)
    zendnnl_library(name, deps = deps + checked_deps, rustc_flags = rustc_flags, **attributes)
    zendnnl_library(
        name + "_checked",
        deps = deps + ["{}:{}_checked".format(label, label.split("/")[-1]) for label in checked_deps],
        rustc_flags = rustc_flags + QUICK_TO_COMPILE + ["-Cdebug-assertions=on"],
        **(attributes | {"tags": ["manual"], "testonly": True, "visibility": ["//:__subpackages__"]})
    )

def zendnnl_static_library(name, **attributes):
    """A library for C++ to link."""
    rust_static_library(name = name, **_optimized(_attributes(attributes)))

def zendnnl_shared_library(name, **attributes):
    """A library for another program to load."""
    rust_shared_library(name = name, **_attributes(attributes))

def zendnnl_binary(name, dev = False, **attributes):
    """A program. With `dev`, it also gets the package's dev-dependencies."""
    rust_binary(name = name, **_attributes(attributes, dev))

def zendnnl_test(name, rustc_flags = [], **attributes):
    """A test, with debug assertions. The unit tests of a `crate` compile that crate with them too."""
    attributes.setdefault("visibility", ["//tests:__pkg__"])
    rust_test(name = name, rustc_flags = QUICK_TO_COMPILE + ["-Cdebug-assertions=on"] + rustc_flags, **_attributes(attributes, dev = True))
