"""The benchmark's tables and targets. Nothing here is timed."""

import tempfile
import unittest
from pathlib import Path

import run
import sections


class TablesTest(unittest.TestCase):
    def test_each_section_has_a_place_in_the_page_and_replaces_only_that(self):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder) / "benchmarks.md"
            page.write_bytes(sections.PAGE.read_bytes())
            for text in "old", "new":
                for name in run.SECTIONS:
                    sections.replace_section(name, f"<{text} figures>", page)
            written = page.read_text(encoding="utf-8")
            self.assertRaises(SystemExit, sections.replace_section, "absent", "", page)
        self.assertEqual(written.count("<new figures>"), len(run.SECTIONS))
        self.assertNotIn("<old figures>", written)
        self.assertIn("## Method", written)

    def test_a_target_is_judged_before_it_is_rounded(self):
        self.assertEqual(run.target("held", 1.0201, "≤", 1.02)[3], "**missed**")
        self.assertEqual(run.target("held", 1.02, "≤", 1.02)[3], "met")
        self.assertEqual(run.target("threads", 1.69, "≥", 1.7)[3], "**missed**")
