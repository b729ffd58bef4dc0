"""The program that `bazel coverage` calls to turn counts into lcov."""

_TOOLCHAIN = "@rules_rust//rust:toolchain_type"

_SCRIPT = """#!/bin/sh
ZENDNNL_LLVM_COV='{}' ZENDNNL_LLVM_PROFDATA='{}' exec '{}' "$@"
"""

def _merger(ctx):
    rust, script = ctx.toolchains[_TOOLCHAIN], ctx.actions.declare_file(ctx.label.name)
    tools = [rust.llvm_cov, rust.llvm_profdata, ctx.executable.program]
    ctx.actions.write(script, _SCRIPT.format(*[tool.path for tool in tools]), is_executable = True)

    # A test gets its merger's files, but not its runfiles.
    return [DefaultInfo(executable = script, files = depset([script] + tools, transitive = [rust.rustc_lib]))]

merger = rule(
    implementation = _merger,
    doc = "Starts `program` with the LLVM tools that match the Rust toolchain.",
    executable = True,
    attrs = {"program": attr.label(executable = True, cfg = "target")},
    toolchains = [_TOOLCHAIN],
)
