"""A line for each function, type, constant and field of zendnnl.h. The arguments are the include folders."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

header = re.sub(r"//.*", "", (Path(sys.argv[1]) / "zendnnl.h").read_text())
statements = []


def squeeze(code):
    return " ".join(code.split())


for declaration in re.findall(
    r"^(?:typedef [^{;]*|\w[^{;\n]*\([^{;]*\))(?=;| \{\n  const)", header, re.MULTILINE
):
    print(squeeze(declaration))
for name in re.findall(r"(?:#define|^ ) (ZENDNNL_\w+) =? ?\d", header, re.MULTILINE):
    statements.append(f'printf("{name} = %ld\\n", (long){name});')
for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
    fields = [squeeze(field) for field in body.split(";")[:-1]]
    # A struct that states its size may grow at the end, and another into its reserved room.
    if fields[0] != "size_t size":
        statements.append(f'printf("{name} has %zu bytes\\n", sizeof({name}));')
    for field in fields:
        member = re.search(r"(\w+)(\[\w+\])?$", field)[1]
        if member != "reserved":
            statements.append(f'printf("{name} at %4zu: {field}\\n", offsetof({name}, {member}));')

with tempfile.TemporaryDirectory() as work:
    source = '#include <stdio.h>\n#include "zendnnl.h"\nint main(void) {\n' + "\n".join(statements) + "}"
    command = ["gcc", *(f"-I{folder}" for folder in sys.argv[1:]), "-xc", "-", "-o", f"{work}/layout"]
    subprocess.run(command, input=source, text=True, check=True)
    print(subprocess.check_output(f"{work}/layout", text=True), end="")
