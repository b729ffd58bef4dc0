"""A program that copies built files into an install tree."""

load(":abi.bzl", "ABI_VERSION")

def _installer(ctx):
    files, lines = [], []
    name = ctx.attr._name[platform_common.TemplateVariableInfo].variables["LIBRARY_NAME"]
    renamed = {"libnamed.so": "lib{}.so.{}".format(name, ABI_VERSION), "libzendnnl_archive.a": "lib{}_archive.a".format(name)}
    for target, folder in ctx.attr.folders.items():
        # Some toolchains make each archive twice.
        for file in [file for file in target.files.to_list() if not file.basename.endswith(".pic.a")]:
            in_package = file.short_path.rpartition(file.owner.package + "/")[2]
            files.append(file)
            lines.append("{} {}/{}\n".format(file.short_path, folder, renamed.get(in_package, in_package)))

    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file.script,
        output = program,
        substitutions = {"@FILES@\n": "".join(lines)},
        is_executable = True,
    )
    return [DefaultInfo(executable = program, runfiles = ctx.runfiles(files))]

installer = rule(
    implementation = _installer,
    executable = True,
    attrs = {
        "folders": attr.label_keyed_string_dict(
            allow_files = True,
            doc = "Where in the tree each target's files go. They keep their paths within their packages.",
        ),
        "script": attr.label(allow_single_file = True, doc = "`@FILES@` in it becomes a line for each."),
        "_name": attr.label(default = "//zendnnl:library_name"),
    },
)
