"""One object file from a Rust static library, in which only the C API is visible.

As rustc writes it, such a library defines all of Rust's runtime and some of libm. Those would clash with
another Rust library in the same program, and take the place of the host's own math functions.
"""

load("@rules_cc//cc:action_names.bzl", "CPP_LINK_EXECUTABLE_ACTION_NAME")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("//third_party:rules.bzl", "InjectedInfo")

# Flags for the final link of a program: its libraries, its run-time support and its layout.
_FINAL_PREFIXES = ("-l", "-Wl,", "-pie", "-static", "-rdynamic", "-pthread", "--coverage", "-fprofile", "-fsanitize")
_FINAL_PAIRS = ["-Xlinker", "-z"]

def _choosing_flags(flags):
    """Those that choose the target, the linker and the folders to search."""
    return [
        flag
        for previous, flag in zip([""] + flags, flags)
        if not (flag.startswith(_FINAL_PREFIXES) or flag.endswith(".a") or flag in _FINAL_PAIRS or previous in _FINAL_PAIRS)
    ]

def _run_step(ctx, step, source, output):
    ctx.actions.run(
        executable = ctx.executable._prelink,
        arguments = [step, source.path, output.path],
        inputs = [source],
        outputs = [output],
        mnemonic = "Prelink",
    )

def _prelinked_object(ctx):
    toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    link = {"action_name": CPP_LINK_EXECUTABLE_ACTION_NAME, "feature_configuration": features}
    variables = cc_common.create_link_variables(
        feature_configuration = features,
        cc_toolchain = toolchain,
        user_link_flags = ctx.fragments.cpp.linkopts,
    )
    flags = list(cc_common.get_memory_inefficient_command_line(variables = variables, **link))
    takes_libstdcxx = ctx.attr.has_cpp and any(["stdc++" in flag for flag in flags])

    roots = ctx.actions.declare_file(ctx.label.name + ".roots")
    _run_step(ctx, "roots", ctx.file.library, roots)

    # There is no --gc-sections, as lld would then drop the unwind tables. The final link collects the garbage.
    linked = ctx.actions.declare_file(ctx.label.name + ".linked.o")
    archives = [ctx.file.library] + ctx.files.archives
    arguments = ctx.actions.args().add_all(_choosing_flags(flags)).add_all(["-r", "-nostdlib", "-o", linked, "@" + roots.path])
    whole = [file for dep in ctx.attr.archives for file in dep[InjectedInfo].whole_archives]
    arguments.add_all(whole, format_each = "-Wl,--whole-archive,%s,--no-whole-archive")
    searched = [file for file in archives if file not in whole] + (["-l:libstdc++.a"] if takes_libstdcxx else [])
    arguments.add("-Wl,--start-group").add_all(searched).add("-Wl,--end-group")
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**link),
        arguments = [arguments],
        env = cc_common.get_environment_variables(variables = variables, **link),
        inputs = depset([roots] + archives, transitive = [toolchain.all_files]),
        outputs = [linked],
        mnemonic = "RelocatableLink",
        use_default_shell_env = True,
    )

    _run_step(ctx, "hide" if ctx.var["COMPILATION_MODE"] == "dbg" else "hide-and-strip", linked, ctx.outputs.out)

prelinked_object = rule(
    implementation = _prelinked_object,
    attrs = {
        "archives": attr.label_list(providers = [InjectedInfo], doc = "More static libraries to take from."),
        "has_cpp": attr.bool(doc = "If so, it takes libstdc++ too, as the host's may be older than ours."),
        "library": attr.label(allow_single_file = [".a"], doc = "The Rust static library."),
        "out": attr.output(),
        "_cc_toolchain": attr.label(default = "@rules_cc//cc:current_cc_toolchain"),
        "_prelink": attr.label(default = ":prelink", executable = True, cfg = "exec"),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
