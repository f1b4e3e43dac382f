"""Runs a command in a process of its own, so a notebook can interrupt it and gets all of its memory back."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

BAD_INPUT = 2
VERDICTS = {0: "ok", 1: "fail", 3: "unknown"}
OUTPUT_FLAGS = ("--html", "--trace", "--markdown", "--emit")
RULES_VARIABLE = "QUADRILLE_RULES"


@dataclass(frozen=True)
class Source:
    """Text to use in place of a file, as if it were saved as `name` in the working folder.

    Findings point into `name`, and its extension says what the text is. A real file of that name
    is neither read nor changed. Indentation that all lines share is ignored.
    """

    text: str
    name: str = "source.star"

    def __post_init__(self) -> None:
        if Path(self.name).name != self.name or not Path(self.name).suffix:
            raise ValueError(
                f"`{self.name}` must be a file name with an extension and no folder"
            )

    def __str__(self) -> str:
        return self.name


class Invocation:
    """A command with its arguments, and what else is needed to repeat it later."""

    def __init__(
        self,
        command: str,
        options: Sequence[str],
        inputs: Sequence[str],
        sources: Sequence[Source],
    ) -> None:
        self.command, self.options, self.inputs = command, options, inputs
        self.texts = {source.name: source.text for source in sources}
        for source in sources:
            if self.texts[source.name] != source.text:
                raise ValueError(
                    f"two sources are called `{source.name}`: give each a `name`"
                )
        self.rules = os.environ.get(RULES_VARIABLE)
        self.folder = Path()
        # A command that reads no file works even in a folder that has been deleted.
        with suppress(FileNotFoundError):
            self.folder = Path.cwd()

    def run(self) -> tuple[str, Any, "partial[str]"]:
        """The verdict, the JSON object, and a function that draws their page."""
        verdict, printed = self._start(self.options)
        return verdict, json.loads(printed), partial(self.draw, printed)

    def draw(self, printed: str) -> str:
        """Repeats the command for its page. It must print the same, and write no other file."""
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.html")
            _, again = self._start([*_without_outputs(self.options), f"--html={page}"])
            if again != printed:
                raise ValueError("the input has changed since this result was made")
            return page.read_text(encoding="utf-8")

    def _start(self, options: Sequence[str]) -> tuple[str, str]:
        variables = {k: v for k, v in os.environ.items() if k != RULES_VARIABLE}
        if self.rules is not None:
            variables[RULES_VARIABLE] = self.rules
        arguments = [self.command, *options, "--json", "--", *self.inputs]
        with _overlay(self.folder, self.texts) as folder:
            done = subprocess.run(
                [sys.executable, "-m", "quadrille", *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        if done.returncode == BAD_INPUT:
            raise ValueError(done.stderr.strip().removeprefix("error: "))
        if done.returncode not in VERDICTS or not done.stdout:
            raise RuntimeError(
                f"`quadrille {self.command}` ended with {done.returncode}\n{done.stderr}"
            )
        return VERDICTS[done.returncode], done.stdout


def _without_outputs(options: Sequence[str]) -> list[str]:
    return [
        option
        for before, option in zip(["", *options], options, strict=False)
        if before not in OUTPUT_FLAGS and option.partition("=")[0] not in OUTPUT_FLAGS
    ]


@contextmanager
def _overlay(folder: Path, texts: dict[str, str]) -> Iterator[Path]:
    """A folder that looks like `folder` with these files added, so that `folder` need not change.

    It holds a link to each entry of `folder`. Its parents do likewise, for paths with `..`.
    """
    if not texts:
        yield folder
        return
    with tempfile.TemporaryDirectory() as root:
        copies = {
            real: Path(root, *real.parts[1:]) for real in [folder, *folder.parents]
        }
        copies[folder].mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (copies[folder] / name).write_text(textwrap.dedent(text), encoding="utf-8")
        for real, copy in copies.items():
            with suppress(PermissionError):
                for name in set(os.listdir(real)) - set(os.listdir(copy)):
                    (copy / name).symlink_to(real / name)
        before = {copy: set(os.listdir(copy)) for copy in copies.values()}
        yield copies[folder]
        # The files that the command has written.
        for real, copy in copies.items():
            for name in set(os.listdir(copy)) - before[copy]:
                shutil.move(copy / name, real / name)
