"""Rust targets whose third-party dependencies come from the package's Cargo.toml."""

load("@rules_rust//rust:defs.bzl", "rust_binary", "rust_library", "rust_shared_library", "rust_static_library", "rust_test")
load("@zendnnl_crates//:defs.bzl", "all_crate_deps")

VERSION = "0.1.0"

def _attributes(attributes, dev = False):
    crates = all_crate_deps(normal = True, normal_dev = dev)
    defaults = {"edition": "2024", "version": VERSION}
    if "crate" not in attributes and "srcs" not in attributes:
        defaults["srcs"] = native.glob(["src/**/*.rs"])
    return defaults | attributes | {"deps": attributes.get("deps", []) + crates}

def zendnnl_library(name, **attributes):
    """A library, named as in Cargo: `base` is the crate `zendnnl_base`."""
    attributes.setdefault("crate_name", "zendnnl_" + name)
    attributes.setdefault("visibility", ["//:__subpackages__"])
    rust_library(name = name, **_attributes(attributes))

def zendnnl_static_library(name, **attributes):
    """A library for C++ to link."""
    rust_static_library(name = name, **_attributes(attributes))

def zendnnl_shared_library(name, **attributes):
    """A library for Python to load."""
    rust_shared_library(name = name, **_attributes(attributes))

def zendnnl_binary(name, dev = False, **attributes):
    """A program. With `dev`, it also gets the package's dev-dependencies."""
    rust_binary(name = name, **_attributes(attributes, dev))

def zendnnl_test(name, **attributes):
    """A test, with debug assertions. The unit tests of a `crate` compile that crate with them too."""
    attributes.setdefault("visibility", ["//tests:__pkg__"])
    rust_test(name = name, rustc_flags = ["-Cdebug-assertions=on"], **_attributes(attributes, dev = True))
