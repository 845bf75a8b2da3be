"""docs/rewrites.md shows what the compiler makes of each stable rewrite."""

import re

from command import EXAMPLES
from rewrites_page import FIGURE, PAGE, SCHEDULE, current_page


def test_the_loops_are_the_compilers():
    assert PAGE.read_text() == current_page(), "run ./dev docs, and check that the page's words still fit"


def test_each_stable_rewrite_is_shown():
    spellings = (EXAMPLES.parent / "passes/schedule/spelling.cpp").read_text()
    stable = set(re.findall(r'\{"(\w+)", "[^"]*", \d', spellings))
    text = PAGE.read_text()
    schedules = [SCHEDULE.search(found["kernel"])["rewrites"] for found in FIGURE.finditer(text)]
    assert len(schedules) == text.count("```ir")
    assert {re.findall(r"(\w+)\(", rewrites)[-1] for rewrites in schedules} == stable
