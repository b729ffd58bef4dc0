"""Checks that Bazel and Cargo agree on what is written in both. Reads `cargo metadata` on standard input."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Package = dict[str, Any]


def query(expression: str) -> set[str]:
    command = ["tools/bazel", "query", "--noshow_progress", expression]
    return set(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split())


def folder(path: str) -> str:
    return str(Path(path).relative_to(Path.cwd()))


def version_problems(package: Package) -> Iterator[str]:
    rust, version = re.escape(package["rust_version"]), re.escape(package["version"])
    for name, pattern in [
        ("MODULE.bazel", rf'versions = \["{rust}\.'),
        ("third_party/pins.txt", rf"\nrust={rust}\."),
        ("third_party/pins.txt", rf"\nbazel={re.escape(Path('.bazelversion').read_text().strip())}\n"),
        # MODULE.bazel can load nothing, so it repeats the version.
        ("MODULE.bazel", rf'\n    version = "{version}"'),
    ]:
        if not re.search(pattern, Path(name).read_text()):
            yield f"{name} has nothing like {pattern}"


def package_problems(package: Package, tests_run: set[str]) -> Iterator[str]:
    here = folder(str(Path(package["manifest_path"]).parent))
    linked = [dependency for dependency in package["dependencies"] if dependency["kind"] != "build"]
    in_cargo = {folder(dependency["path"]) for dependency in linked if "path" in dependency}
    labels = query(f"kind(rust_library, labels(deps, //{here}:all)) intersect //...")
    in_bazel = {label.removeprefix("//").split(":")[0] for label in labels} - {here}
    if in_cargo != in_bazel:
        yield f"{here} depends on {sorted(in_cargo)} in Cargo, but on {sorted(in_bazel)} in Bazel"

    for target in package["targets"]:
        source = Path(target["src_path"])
        # Where a program shares its folder with a library, the other files are the library's.
        owner = "lib.rs" if source.with_name("lib.rs").exists() else "main.rs"
        files = source.parent.rglob("*.rs") if source.name == owner else [source]
        if any("#[test]" in file.read_text() for file in files):
            label = f"//{here}:{source.relative_to(Path(here).resolve())}"
            if label not in tests_run:
                yield f"the tests of {label} are not part of //tests/..."


def main() -> None:
    packages: list[Package] = json.load(sys.stdin)["packages"]
    tests = "tests(//tests/...)"
    tests_run = query(f"labels(srcs, {tests} + labels(crate, kind(rust_test, {tests})))")
    problems = list(version_problems(packages[0]))
    for package in packages:
        problems += package_problems(package, tests_run)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
