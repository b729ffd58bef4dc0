"""Functions and loops, from what objdump prints for x86-64 or aarch64."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

JUMP = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z)\s.*?\b([0-9a-f]+) <")
TABLE_JUMP = re.compile(r"(notrack )?jmp \*%|br ")
NO_WAY_ON = re.compile(r"(jmp|b|br|ret|ud2|int3|brk|udf)(\s|$)")
# A call of one of these does not return.
PANIC = re.compile(r"core::panicking::|_fail(ed)?\b|::panic_")


@dataclass
class Block:
    """Instructions that run together, and the addresses of the blocks that can follow."""

    code: list[str] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)


@dataclass
class Function:
    """Its name has no paths of modules."""

    name: str
    symbol: str
    code: dict[int, str] = field(default_factory=dict)

    def blocks(self) -> dict[int, Block]:
        jumps = {at: int(jump[2], 16) for at, text in self.code.items() if (jump := JUMP.match(text))}
        targets = set(jumps.values()) & self.code.keys()
        blocks: dict[int, Block] = {}
        block, has_ended, goes_on = Block(), True, False
        for at, text in self.code.items():
            if has_ended or at in targets:
                block.successors += [at] if goes_on else []
                block = blocks[at] = Block()
            block.code.append(text)
            block.successors += [jumps[at]] if jumps.get(at) in targets else []
            goes_on = not NO_WAY_ON.match(text) and not PANIC.search(text)
            has_ended = at in jumps or not goes_on
        # The cases of a `match` that became a table are the blocks that nothing else leads to.
        cases = sorted(set(list(blocks)[1:]) - {at for block in blocks.values() for at in block.successors})
        for block in blocks.values():
            block.successors += cases if TABLE_JUMP.match(block.code[-1]) else []
        return blocks


def innermost_loop(blocks: dict[int, Block], start: int) -> list[str]:
    """The instructions on the shortest way from a block back to itself, if there is one."""
    ways, seen = deque([[start]]), set()
    while ways:
        way = ways.popleft()
        for successor in blocks[way[-1]].successors:
            if successor == start:
                return [text for at in way for text in blocks[at].code]
            if successor not in seen:
                seen.add(successor)
                ways.append([*way, successor])
    return []


def functions(lines: Iterable[str]) -> Iterator[Function]:
    function = Function("", "")
    for line in lines:
        if instruction := re.match(r"\s*([0-9a-f]+):\t(.*)", line):
            function.code[int(instruction[1], 16)] = " ".join(instruction[2].split())
        elif label := re.match(r"[0-9a-f]+ <(.*)>:$", line):
            yield function
            function = Function(re.sub(r"\b[a-z_0-9]+::(?=\w)", "", label[1]), label[1])
    yield function
