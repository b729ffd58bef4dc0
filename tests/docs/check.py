"""Every block of code in the README and the docs must be an excerpt of a file that a check compiles or runs."""

import re
import sys
from pathlib import Path

HOMES = {
    "c": ["examples/gpu/gated_activation.c", "tests/docs/blocks.c"],
    "cmake": ["tests/install/framework/CMakeLists.txt"],
    "nginx": [".ci/slow.d/hermetic.sh"],
    # tests/llama/slow and tests/python/slow run them straight from the page.
    "python": ["README.md", "docs/llama.md", "docs/python.md"],
    "rust": ["tests/docs/blocks.rs"],
    "sh": [
        ".ci/run",
        ".ci/slow.d/docs.sh",
        ".ci/slow.d/gpu.sh",
        ".ci/slow.d/launcher.sh",
        "tests/windows/run",
    ],
    "starlark": ["examples/monorepo/MODULE.bazel"],
}


def bare(code):
    """What no formatter changes."""
    return re.sub(r"\s|,(?=\s*[)}\]])", "", code)


def excerpts(language, block):
    if language == "sh":
        return [re.sub(r"\s+#.*", "", command) for command in block.splitlines() if command]
    return block.split("\n\n")


problems, count = [], 0
for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]:
    for language, block in re.findall(
        r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        if language != "text":
            count += 1
            homes = HOMES.get(language, [])
            code = bare("".join(Path(home).read_text() for home in homes))
            missing = [excerpt for excerpt in excerpts(language, block) if bare(excerpt) not in code]
            problems += [f"{page}: this is in none of {homes}:\n{excerpt}" for excerpt in missing]
print(f"read {count} blocks")
sys.exit("\n".join(problems) or (None if count else "found no block"))
