import pytest

from handrail.editing.document import Document, EditError
from handrail.editing.patch import parse_patch, replace_text
from tests.editing.samples import CART, document


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a b\r\nc\r\nd\n", "b\nc", "x\ny\nz", b"a x\r\ny\r\nz\r\nd\n"),
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"a\nb\n", "b\n", "", b"a\n"),
        (b"a\nb\n", "b\n", "c", b"a\nc"),
        (b"a\nb", "b", "c\n", b"a\nc\n"),
        (b"a\nb", "a\n", "a", b"ab"),
        (b"\xef\xbb\xbf\xe9 x\ty", "x", "\\1", b"\xef\xbb\xbf\xe9 \\1\ty"),
    ],
)
def test_only_the_quoted_text_is_replaced(before, old, new, after):
    assert replace_text(Document.from_bytes(before), old, new).to_bytes() == after


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("self.owner", r"more than once \(line 8, 19, 26\)"),
        ("", "empty"),
        ("try:\n    item.reserve(self.owner)", "lines 18-19, and differs only in white space"),
        ("        name = owner.trim()\n    return Cart(name)", "!32:    name = owner.strip"),
        ("improt mtah", "line 1,"),
        ("0123456789", r"not in the file\.$"),
    ],
)
def test_a_failed_match_says_why_and_shows_the_nearest(old, message):
    with pytest.raises(EditError, match=message):
        replace_text(document(CART), old, "x")


def patched(before, hunks):
    [file] = parse_patch(f"*** Begin Patch\n*** Update File: a\n{hunks}\n*** End Patch\n")
    return file.applied_to(Document.from_bytes(before))[0].to_bytes()


METHODS = b"class A:\n def f():\n  x\nclass B:\n def f():\n  x\n"
TWINS = b"def f():\n    x\ndef g():\n    x\n"


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\nb\nc\n", " a\n-b\n+B", b"a\nB\nc\n"),
        (b"a \r\n\r\nb\nc", "@@\n a\n\n-b\n+B\n c", b"a \r\n\r\nB\nc"),
        (TWINS, "@@ def g():\n-    x\n+    y", b"def f():\n    x\ndef g():\n    y\n"),
        (TWINS, "@@ def g\n def g():\n+    y", b"def f():\n    x\ndef g():\n    y\n    x\n"),
        (TWINS, "@@\n-    x\n+    y\n*** End of File", b"def f():\n    x\ndef g():\n    y\n"),
        (TWINS, "@@\n-    x\n+    1\n@@\n-    x\n+    2", b"def f():\n    1\ndef g():\n    2\n"),
        (b"a\nb\n", "@@ -1,2 +1,2 @@\n-a\n+A\n b\n", b"A\nb\n"),
        (b"a\n", "@@\n+b", b"a\nb\n"),
        (b"a\nb\n", "@@\n a\n-b\n+B\n ", b"a\nB\n"),
        (b" def f():\n  x\ndef f():\n  x\n", "@@ def f():\n-  x", b" def f():\n  x\ndef f():\n"),
        (b"def f():\n  x\n def f():\n  x\n", "@@  def f():\n-  x", b"def f():\n  x\n def f():\n"),
        (b" a\na\n", "-a\n+b", b" a\nb\n"),
        (TWINS, "@@ -4 +4 @@\n-    x", b"def f():\n    x\ndef g():\n"),
        (TWINS, "@@ -9,1 +9,0 @@ def g():\n-    x", b"def f():\n    x\ndef g():\n"),
        (TWINS, "@@ def f():\n-    x", b"def f():\ndef g():\n    x\n"),
        (TWINS, "@@ -3,2 +3 @@ def f():\n def g():\n-    x", b"def f():\n    x\ndef g():\n"),
        (b"a\nb\n", "@@ -1,0 +2 @@\n+c", b"a\nc\nb\n"),
        (b"a\nb\n", "@@ -0,0 +1 @@\n+c", b"c\na\nb\n"),
        (b"x\nx\nx\n", "@@ -1 +1,2 @@\n x\n+1\n@@ -2 +3,2 @@\n x\n+2", b"x\n1\nx\n2\nx\n"),
        (b"a\nx\nb\nx\n", "@@ a\n-x", b"a\nb\nx\n"),
        (b"def f():\n x\n@d\ndef g():\n", "@@ def f():\n-def g():", b"def f():\n x\n@d\n"),
        (METHODS, "@@ class B:\n@@ def f():\n-  x", METHODS[:-4]),
        (b"f(\n a\n) {\n x\n}\ng() {\n x\n}\n", "@@ f(\n- x", b"f(\n a\n) {\n}\ng() {\n x\n}\n"),
    ],
)
def test_hunks_are_placed_by_context(before, hunks, after):
    assert patched(before, hunks) == after


@pytest.mark.parametrize(
    ("hunks", "message"),
    [
        ("@@\n def g(y):\n-    x", "Hunk 1 of a: .* nearest match is on lines 3-4"),
        ("@@ def h():\n-    x", "after @@ is not in the file"),
        ("@@\n-def g():\n@@\n-def f():", "Hunk 2 .* in the file's order"),
        ("@@\nx", "must begin with a space, - or +"),
        ("@@", "no hunk"),
        ("@@\n-    x", r"more than one place \(line 2, 4\)"),
        ("@@ -3 +3 @@\n-    x", "more than one place"),
        ("@@ def\n-    x", "more than one place"),
        ("@@ def\n+    y", "more than one place"),
        ("@@ -2 +2 @@ def g():\n-    x", "numbers point to line 2, but its name to line 4"),
        ("@@ -9,0 +10 @@\n+y", "past the file's last line"),
        ("@@\n-def f():\n*** End of File", "not at the end, but on line 1"),
    ],
)
def test_a_hunk_that_does_not_fit_is_explained(hunks, message):
    with pytest.raises(EditError, match=message):
        patched(TWINS, hunks)


def test_a_hunk_stays_in_the_function_that_it_names():
    with pytest.raises(EditError, match=r"not under `def f\(\):`, but on line 4"):
        patched(TWINS.replace(b"x", b"y", 1), "@@ def f():\n-    x")
    with pytest.raises(EditError, match="more than one place"):
        patched(METHODS, "@@ def f():\n-  x")


@pytest.mark.parametrize(
    "text",
    ["", "--- a\n+++ b", "*** Begin Patch\n*** Add File: a\n+x", "*** Begin Patch\n*** End Patch"],
)
def test_a_malformed_patch_is_refused(text):
    with pytest.raises(EditError, match="patch"):
        parse_patch(text)
