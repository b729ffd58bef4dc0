"""The program that `bazel coverage` calls to turn counts into lcov."""

_TOOLCHAIN = "@rules_rust//rust:toolchain_type"

def _merger(ctx):
    rust, program = ctx.toolchains[_TOOLCHAIN], ctx.actions.declare_file(ctx.label.name)
    tools = {"@LLVM_COV@": rust.llvm_cov, "@LLVM_PROFDATA@": rust.llvm_profdata}
    ctx.actions.expand_template(
        template = ctx.file.script,
        output = program,
        substitutions = {name: file.path for name, file in tools.items()},
        is_executable = True,
    )

    # A test gets its merger's files, but not its runfiles.
    return [DefaultInfo(executable = program, files = depset([program] + tools.values(), transitive = [rust.rustc_lib]))]

merger = rule(
    implementation = _merger,
    executable = True,
    attrs = {"script": attr.label(allow_single_file = True)},
    toolchains = [_TOOLCHAIN],
)
