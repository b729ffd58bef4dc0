"""One object file from a Rust static library, in which only a C API is visible.

As rustc writes it, such a library defines all of Rust's runtime and some of libm. Those would clash with
another Rust library in the same program, and take the place of the host's own math functions.
"""

_COMMAND = """
roots=()
while read -r _ kind symbol; do
  [[ $$kind$$symbol != T{prefix}* ]] || roots+=("-Wl,-u,$$symbol")
  # Nothing refers to the counters of a coverage build, or to what writes them out.
  [[ $$symbol != __llvm_profile_runtime ]] || roots+=("-Wl,-u,$$symbol,--no-gc-sections")
done < <($(NM) --defined-only --quiet $<)
$(CC) -r -nostdlib -fno-use-linker-plugin -o $@ $< -Wl,--gc-sections,--force-group-allocation "$${{roots[@]}}"
$(OBJCOPY) --wildcard --keep-global-symbol='{prefix}*' --remove-section=.llvmbc --remove-section=.llvmcmd $@
[[ $(COMPILATION_MODE) != opt ]] || $(OBJCOPY) --strip-debug $@
"""

def prelinked_object(name, out, library, prefix):
    """Links what the functions whose names start with `prefix` need, and makes every other symbol local."""
    native.genrule(
        name = name,
        srcs = [library],
        outs = [out],
        cmd = _COMMAND.format(prefix = prefix),
        toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    )
