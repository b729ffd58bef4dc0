"""Doxygen's pages for some headers."""

def _doxygen(ctx):
    pages = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run(
        executable = ctx.executable._doxygen,
        arguments = [ctx.file.config.path],
        inputs = ctx.files.srcs + [ctx.file.config],
        outputs = [pages],
        env = {
            "INCLUDE": "./{}/{}".format(ctx.label.workspace_root, ctx.attr.include),
            "PAGES": pages.path,
        },
        mnemonic = "Doxygen",
    )
    return [DefaultInfo(files = depset([pages]))]

doxygen = rule(
    implementation = _doxygen,
    doc = "A folder of HTML.",
    attrs = {
        "config": attr.label(allow_single_file = True, doc = "It reads `$(INCLUDE)` and writes `$(PAGES)`."),
        "include": attr.string(doc = "The folder of the headers, from the top of the module."),
        "srcs": attr.label_list(allow_files = True),
        "_doxygen": attr.label(default = "@clang//:doxygen", allow_single_file = True, executable = True, cfg = "exec"),
    },
)
