"""Doxygen's pages for some headers."""

def _doxygen(ctx):
    pages = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run(
        executable = ctx.var["doxygen"],
        arguments = [ctx.file.config.path],
        inputs = ctx.files.srcs + [ctx.file.config],
        outputs = [pages],
        env = {
            "INCLUDE": "./{}/{}".format(ctx.label.workspace_root, ctx.attr.include),
            "PAGES": pages.path,
        },
        use_default_shell_env = True,
        mnemonic = "Doxygen",
    )
    return [DefaultInfo(files = depset([pages]))]

doxygen = rule(
    implementation = _doxygen,
    doc = "A folder of HTML. `--define=doxygen=PROGRAM` names the tool.",
    attrs = {
        "config": attr.label(allow_single_file = True, doc = "It reads `$(INCLUDE)` and writes `$(PAGES)`."),
        "include": attr.string(doc = "The folder of the headers, from the top of the module."),
        "srcs": attr.label_list(allow_files = True),
    },
)
