"""Prints a line for each public name of the Python package, and for each of its parameters: `python_items.py FOLDER`."""

import ast
import sys
from pathlib import Path


def items(prefix, node):
    name = f"{prefix}.{node.name}"
    yield name
    if isinstance(node, ast.FunctionDef):
        yield from (f"{name}({index}: {one.arg})" for index, one in enumerate(node.args.args))
        yield from (f"{name}(*, {one.arg})" for one in node.args.kwonlyargs)
        return
    for member in node.body:
        if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
            yield f"{name}.{member.target.id}"
        elif isinstance(member, ast.FunctionDef) and (member.name[0] != "_" or member.name == "__new__"):
            yield from items(name, member)


package = Path(sys.argv[1])
for statement in ast.walk(ast.parse((package / "__init__.py").read_text())):
    if isinstance(statement, ast.ImportFrom) and statement.level:
        (file,) = package.glob(statement.module.replace(".", "/") + ".py*")
        names = {alias.name for alias in statement.names}
        for node in ast.parse(file.read_text()).body:
            if getattr(node, "name", None) in names:
                print(*items("zendnnl", node), sep="\n")
