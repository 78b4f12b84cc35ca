"""scripts/abi.py passes compatible changes and fails the rest, shown on a small library."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/abi.py"
HEADER = """
#define WSP_VERSION_MAJOR 1
#define WSP_VERSION_MINOR 0
#define WSP_API
typedef enum { WSP_OK, WSP_BAD } wsp_status;
typedef struct { long struct_size; long live; long held; } wsp_stats;
typedef struct { long lower; long upper; } wsp_span;
typedef struct wsp_pool wsp_pool;
WSP_API wsp_status wsp_read(wsp_pool *pool, wsp_stats *stats, wsp_span *span, int flags);
WSP_API void wsp_spare(void);
"""
SOURCE = """
#include <wspool/wspool.h>
struct wsp_pool { int secret; };
wsp_status wsp_read(wsp_pool *pool, wsp_stats *stats, wsp_span *span, int flags) { return WSP_OK; }
void wsp_spare(void) {}
"""
NEW_FUNCTION = [
    ("WSP_API void", "WSP_API int wsp_more(void);\nWSP_API void"),
    ("struct wsp_pool {", "int wsp_more(void) { return 0; }\nstruct wsp_pool {"),
]


class Compare(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        for folder in ("scripts", "abi", "include/wspool"):
            (self.root / folder).mkdir(parents=True)
        shutil.copy(SCRIPT, self.root / "scripts")
        for name in ("libwspool.map", "libwspool_ops.map"):
            (self.root / "abi" / name).touch()
        self.build()
        self.assertEqual(self.abi("baseline", "libwspool.so"), 0)

    def abi(self, *arguments):
        command = [sys.executable, "scripts/abi.py", *arguments]
        return subprocess.call(command, cwd=self.root, stdout=subprocess.DEVNULL)

    def build(self, *edits, relist=True):
        for name, text in (("include/wspool/wspool.h", HEADER), ("library.c", SOURCE)):
            for old, new in edits:
                text = text.replace(old, new)
            (self.root / name).write_text(text)
        if relist:
            self.assertEqual(self.abi("lists"), 0)
        command = "cc -g -shared -fPIC -Iinclude library.c -o libwspool.so"
        script = "-Wl,--version-script=abi/libwspool.map"
        subprocess.check_call([*command.split(), script], cwd=self.root)

    def passes(self, *edits):
        self.build(*edits)
        return self.abi("compare", "libwspool.so") == 0

    def test_additions_and_private_changes_pass(self):
        self.assertTrue(
            self.passes(
                ("long held;", "long held; double more;"),
                ("WSP_BAD", "WSP_BAD, WSP_WORSE"),
                ("int secret;", "double other; char secret;"),
                ("MINOR 0", "MINOR 1"),
                *NEW_FUNCTION,
            )
        )
        newest = (self.root / "abi/libwspool.map").read_text().split("WSPOOL_1.1")[1]
        self.assertIn("wsp_more", newest)
        self.assertNotIn("wsp_read", newest)

    def test_breaking_changes_fail(self):
        for edit in [
            ("long live;", "long early; long live;"),
            ("long live; long held;", "long held; long live;"),
            ("long held;", "double held; long more;"),
            ("long held;", ""),
            ("long upper;", "long upper; long more;"),
            ("WSP_BAD", "WSP_NEW, WSP_BAD"),
            ("int flags", "long flags"),
            ("wsp_spare", "wsp_renamed"),
        ]:
            with self.subTest(edit):
                self.assertFalse(self.passes(edit))

    def test_a_function_that_is_not_listed_is_found(self):
        self.assertEqual(self.abi("exports", "libwspool.so"), 0)
        self.build(*NEW_FUNCTION, relist=False)
        self.assertEqual(self.abi("exports", "libwspool.so"), 1)


if __name__ == "__main__":
    unittest.main()
