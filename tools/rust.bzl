"""Rust targets whose third-party dependencies come from the package's Cargo.toml."""

load("@rules_rust//rust:defs.bzl", "rust_binary", "rust_library", "rust_shared_library", "rust_static_library", "rust_test")
load("//third_party/crates:crate.bzl", "crate_attributes")
load("//third_party/crates:table.bzl", "PACKAGES", "VERSION")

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

def zendnnl_static_library(name, **attributes):
    """A library for C++ to link."""
    rust_static_library(name = name, **_optimized(_attributes(attributes)))

def zendnnl_shared_library(name, **attributes):
    """A library for Python to load."""
    rust_shared_library(name = name, **_attributes(attributes))

def zendnnl_binary(name, dev = False, **attributes):
    """A program. With `dev`, it also gets the package's dev-dependencies."""
    rust_binary(name = name, **_attributes(attributes, dev))

def zendnnl_test(name, rustc_flags = [], **attributes):
    """A test, with debug assertions. The unit tests of a `crate` compile that crate with them too."""
    attributes.setdefault("visibility", ["//tests:__pkg__"])
    rust_test(name = name, rustc_flags = ["-Cdebug-assertions=on"] + rustc_flags, **_attributes(attributes, dev = True))
