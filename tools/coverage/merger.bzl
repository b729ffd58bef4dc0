"""The program that `bazel coverage` calls to turn counts into lcov."""

_TOOLCHAIN = "@rules_rust//rust:toolchain_type"

# A test is given its merger's files but no runfiles, and the combined report only the runfiles.
_SCRIPT = """#!/bin/sh
export ZENDNNL_LLVM_COV='{}' ZENDNNL_LLVM_PROFDATA='{}'
program='{}'
[ -e "$program" ] || program="$0.runfiles/{in_runfiles}"
exec "$program" "$@"
"""

def _merger(ctx):
    rust, script = ctx.toolchains[_TOOLCHAIN], ctx.actions.declare_file(ctx.label.name)
    program = ctx.executable.program
    tools = [rust.llvm_cov, rust.llvm_profdata, program]
    text = _SCRIPT.format(in_runfiles = ctx.workspace_name + "/" + program.short_path, *[tool.path for tool in tools])
    ctx.actions.write(script, text, is_executable = True)
    files = depset([script] + tools, transitive = [rust.rustc_lib])
    return [DefaultInfo(executable = script, files = files, runfiles = ctx.runfiles([program]))]

merger = rule(
    implementation = _merger,
    doc = "Starts `program` with the LLVM tools that match the Rust toolchain.",
    executable = True,
    attrs = {"program": attr.label(executable = True, cfg = "target")},
    toolchains = [_TOOLCHAIN],
)
