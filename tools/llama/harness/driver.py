"""A process of driver.cc, with or without the plug-in."""

import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]

PLUGIN = Path(os.environ["LLAMA_PLUGIN"])
WITH_PLUGIN = {"GGML_BACKEND_PATH": str(PLUGIN)}
PRELOADED = {"LD_PRELOAD": str(PLUGIN)}


@dataclass(frozen=True)
class Build:
    """A llama.cpp: the folder of its programs, and the driver that is linked with it."""

    programs: Path
    driver: Path

    @classmethod
    def named(cls, name: str) -> Self:
        programs, driver = os.environ[f"LLAMA_{name.upper()}"].split(":")
        return cls(Path(programs), Path(driver))


class Driver:
    def __init__(self, build: Build, variables: Mapping[str, str]) -> None:
        self.errors = tempfile.NamedTemporaryFile()  # noqa: SIM115, as __exit__ closes it
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            build.driver, env=os.environ | dict(variables), stdin=pipe, stdout=pipe, stderr=self.errors
        )
        self.ids = itertools.count()
        # What the last command took to decode.
        self.seconds = 0.0
        # Its first answer shows that it has started.
        self.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.communicate()
        with self.errors:
            if self.process.returncode and not any(exception):
                raise RuntimeError(self.log()[-2000:])

    def ask(self, command: str, *arguments: int | str | Path) -> bytes:
        assert self.process.stdin and self.process.stdout
        quoted = [
            f"{one:d}" if isinstance(one, int) else '"' + re.sub(r'["\\]', r"\\\g<0>", str(one)) + '"'
            for one in arguments
        ]
        self.process.stdin.write(" ".join([command, *quoted]).encode() + b"\n")
        self.process.stdin.flush()
        if not (line := self.process.stdout.readline().split()):
            raise RuntimeError(self.log()[-2000:])
        self.seconds = float(line[0])
        return bytes(self.process.stdout.read(int(line[1])))

    def log(self) -> str:
        return Path(self.errors.name).read_text(errors="replace")

    def memory(self, field: str) -> int:
        """The bytes of a field such as VmHWM."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10

    def load(
        self, path: Path, repacks: bool = True, maps: bool = True, gpu_layers: int = -1, cpu_moe: bool = False
    ) -> "Model":
        model = Model(self, next(self.ids))
        self.ask("load", model.id, path, repacks, maps, gpu_layers, cpu_moe)
        return model

    def connect(self, address: str) -> None:
        """Makes an rpc-server a device for the models that are loaded later."""
        self.ask("connect", address)

    def decode_at_once(self, steps: int) -> Logits:
        """Has every context take so many steps, each on a thread of its own. The result is flat."""
        return np.frombuffer(self.ask("together", steps), np.float32)

    def free(self) -> None:
        """Frees every model and context."""
        self.ask("free")


@dataclass(frozen=True)
class Model:
    driver: Driver
    id: int

    def start(
        self,
        cells: int = 512,
        sequences: int = 1,
        unified: bool = False,
        flash: bool | None = None,
        cache: str = "f16",
        is_watched: bool = False,
    ) -> "Context":
        """A watched one shows each node to a callback, as llama-imatrix does, and so computes one at a time."""
        context = Context(self.driver, next(self.driver.ids))
        self.driver.ask(
            "start",
            context.id,
            self.id,
            cells,
            sequences,
            unified,
            -1 if flash is None else flash,
            cache,
            is_watched,
        )
        return context

    def weight(self, name: str) -> bytes:
        return self.driver.ask("weight", self.id, name)


@dataclass(frozen=True)
class Context:
    driver: Driver
    id: int

    def decode(self, tokens: int, sequences: int = 1, threads: int = 2, wants_all: bool = True) -> Logits:
        """Adds tokens, which depend only on their places, to each sequence. It returns a row for each, or for the last."""
        answer = self.driver.ask("decode", self.id, threads, sequences, tokens, wants_all)
        return np.frombuffer(answer, np.float32).reshape(sequences * (tokens if wants_all else 1), -1)

    def truncate(self, length: int) -> None:
        self.driver.ask("truncate", self.id, length)

    def shift(self, dropped: int) -> None:
        """Drops the first tokens, and moves the others to their places."""
        self.driver.ask("shift", self.id, dropped)

    def save(self, path: Path) -> None:
        path.write_bytes(self.driver.ask("save", self.id))

    def restore(self, path: Path) -> None:
        self.driver.ask("restore", self.id, path)

    def adapt(self, path: Path) -> None:
        self.driver.ask("adapt", self.id, path)


def row_errors(found: Logits, expected: Logits) -> NDArray[np.float64]:
    """For each token, the distance between the logits, over the spread of the expected ones."""
    found, expected = (rows - rows.mean(axis=1, keepdims=True) for rows in (found, expected))
    return np.asarray(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1), np.float64)
