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
done < <($(NM) --defined-only --quiet $(location {library}))
$(CC) -r -nostdlib -fno-use-linker-plugin -o $@ -Wl,--gc-sections,--force-group-allocation "$${{roots[@]}}" \\
  -Wl,--start-group $(SRCS) "$${{runtime[@]}}" -Wl,--end-group
# C++ has "unique" symbols, which can be made local only once they are weak.
unique=()
while read -r _ kind symbol; do
  [[ $$kind != u ]] || unique+=("--weaken-symbol=$$symbol")
done < <($(NM) --defined-only --extern-only $@)
[[ $${{#unique[@]}} == 0 ]] || $(OBJCOPY) "$${{unique[@]}}" $@
$(OBJCOPY) --wildcard --keep-global-symbol='{prefix}*' --remove-section=.llvmbc --remove-section=.llvmcmd $@
[[ $(COMPILATION_MODE) != opt ]] || $(OBJCOPY) --strip-debug $@
"""

def prelinked_object(name, out, library, archives, without_cpp, prefix):
    """Links what the functions whose names start with `prefix` need, and makes every other symbol local.

    Args:
      name: of the target.
      out: the object file.
      library: the Rust static library.
      archives: more static libraries to take from.
      without_cpp: a condition. Unless it holds, this takes the C++ runtime too, as the host's may be older than ours.
      prefix: of the C API.
    """
    runtime = select({without_cpp: "runtime=()", "//conditions:default": "runtime=(-l:libstdc++.a)"})
    native.genrule(
        name = name,
        srcs = [library] + archives,
        outs = [out],
        cmd = runtime + _COMMAND.format(library = library, prefix = prefix),
        toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    )
