"""The manual's links lead somewhere, and its programs are the ones that the tests build."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Manual(unittest.TestCase):
    def test_every_link_leads_to_a_file(self):
        for page in PAGES:
            for link in re.findall(r'(?:\]\(|src="|srcset=")([^)"#:]+)[)"#]', page.read_text()):
                self.assertTrue((page.parent / link).exists(), f"{page.name}: {link}")

    def test_every_page_is_linked_from_the_readme(self):
        for page in PAGES[1:]:
            self.assertIn(f"docs/{page.name}", PAGES[0].read_text())

    def test_every_whole_program_is_an_example(self):
        examples = [path.read_text() for path in (ROOT / "examples").rglob("*.c*")]
        for page in PAGES:
            for block in re.findall(r"```c(?:pp)?\n(.*?)```", page.read_text(), re.S):
                if "int main(" in block:
                    self.assertTrue(any(block in text for text in examples), page.name)


if __name__ == "__main__":
    unittest.main()
