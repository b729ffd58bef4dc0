"""A line for each public item in a folder of rustdoc's pages, which alone show re-exports in full."""

import html
import re
import sys
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl"><code>(.*?)</code>', re.DOTALL)
MEMBER = re.compile(r'<section id="([^"]+)" class="([^"]*)">.*?class="code-header">(.*?)</h[34]>', re.DOTALL)
FIELD = re.compile(r'<span id="(?:structfield|variant)\.([\w.]+)".*?<code>(.*?)</code>', re.DOTALL)
UNSTABLE_TRAITS = re.compile(r"impl-(Freeze|StructuralPartialEq|UnsafeUnpin)\b")
# A type that the crate does not export has no page to link to, and users cannot name it.
INTERNAL_IMPLEMENTOR = re.compile(r"</a> for [A-Z]\w+$")
# These are the `half` crate's.
FOREIGN = ("bf16", "f16")


def text(markup):
    return " ".join(html.unescape(re.sub("<.*?>", "", markup.replace("<div", " <div"))).split())


def items(kind, page):
    declaration = text(DECLARATION.search(page)[1])
    # The members of these have lines of their own, so that more can be added.
    yield declaration.split(" {")[0] if kind in ("enum", "struct", "trait") else declaration
    if (
        kind in ("enum", "struct")
        and "non_exhaustive" not in declaration
        and "private fields" not in declaration
    ):
        yield f"closed: {declaration}"
    page = page.split('id="blanket-implementations"')[0]
    for name, classes, header in MEMBER.findall(page):
        if (
            "trait-impl" not in classes
            and not UNSTABLE_TRAITS.match(name)
            and not INTERNAL_IMPLEMENTOR.search(header)
        ):
            yield text(header)
    for name, field in FIELD.findall(page):
        yield f"{name} is {text(field)}"


folder = Path(sys.argv[1])
for link in re.findall(r'<li><a href="([\w/]+\.\w+\.html)"', (folder / "all.html").read_text()):
    path = Path(link)
    kind, name, _ = path.name.split(".")
    for item in ["is re-exported"] if name in FOREIGN else items(kind, (folder / path).read_text()):
        print(f"{'::'.join([*path.parent.parts, name])}: {item}")
