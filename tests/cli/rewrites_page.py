"""Makes the loops that docs/rewrites.md shows. As a program, which `./dev docs` runs, it updates the page.

An `ir` block opens with the options of `sparloom emit`. It shows the kernel in the block above it, without
the last rewrite of its schedule and with it.
"""

import itertools
import re
import textwrap

from command import EXAMPLES, sparloom

PAGE = EXAMPLES.parent / "docs/rewrites.md"
FIGURE = re.compile(
    r"^(?P<head>```\n(?P<kernel>kernel [^`]*)```\n\n```ir\n# sparloom emit (?P<options>.*)\n)[^`]*",
    re.MULTILINE,
)
SCHEDULE = re.compile(r"schedule (?P<target>\w+) \{ (?P<rewrites>.*) \}")
ANNOTATION = re.compile(r" @\w+(\([^()]*\))?")
NOT_A_STATEMENT = re.compile(r"(heading|remark|decision|threaded|streams|resident)\b")


def loops_of(kernel: str, target: str, options: list[str]) -> list[str]:
    module = sparloom("emit", "-e", kernel, "--target", target, *options)
    (body,) = re.findall(r"^  launch \w+ \{\n(.*?)^  \}", module, re.MULTILINE | re.DOTALL)
    lines = textwrap.dedent(body).splitlines()
    return [ANNOTATION.sub("", line) for line in lines if not NOT_A_STATEMENT.match(line)]


def figure(found: re.Match[str]) -> str:
    kernel, options = found["kernel"], found["options"].split()
    ((target, rewrites),) = SCHEDULE.findall(kernel)
    (output,) = re.findall(r"-> \((\w+):", kernel)
    # Naming the nest keeps the automatic schedule away, if no rewrite is left.
    earlier = "; ".join([f"nest({output})", *rewrites.split("; ")[:-1]])
    before = ["# before", *loops_of(kernel.replace(rewrites, earlier), target, options)]
    after = ["# after", *loops_of(kernel, target, options)]
    width = max(map(len, before)) + 4
    rows = itertools.zip_longest(before, after, fillvalue="")
    return found["head"] + "".join(f"{left:{width}}{right}".rstrip() + "\n" for left, right in rows)


def current_page() -> str:
    return FIGURE.sub(figure, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
