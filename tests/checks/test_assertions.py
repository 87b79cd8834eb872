"""Which changes to a test's text count as weakening it."""

import pytest

from handrail.checks.assertions import weakened


class Files(dict):
    text = dict.__getitem__


PYTHON = """
def same(a, b):
    assert a == b

class TestCalc:
    def test_add(self):
        total = add(1, 2)
        assert total == 3, "wrong"
        self.assertEqual(add(0, 0), 0)
        with pytest.raises(TypeError, match="int"):
            add(1, "")
        same(add(2, 2), 4)

    def test_other(self):
        pass
"""
JAVASCRIPT = """
describe("calc", () => {
  it("adds [small]", async () => {
    const total = add(1, 2);
    expect(total).toBe(3);
    assert.throws(function () { add(); }, /number/);
    log("expect(nothing)");
  });
  describe("again", () => it("adds [small]", () => expect(add(5, 5)).toBe(10)));
});
"""
GO = """package calc
func TestAdd(t *testing.T) {
    if got := add(1, 2); got != 3 {
        t.Errorf("wrong: %d", got)
    }
    require.NoError(t, run())
}
"""
RUST = "mod tests { #[test] fn adds() { assert!(ok()); assert_eq!(add(1, 2), 3) } }"
JAVA = "class CalcTest { @Test void adds() { assertEquals(3, add(1, 2)); } }"
PROJECTS = {
    "py": (PYTHON, "t.py::TestCalc::test_add[1]"),
    "js": (JAVASCRIPT, "t.js::calc > adds [small]"),
    "go": (GO, "t.go::TestAdd"),
    "rs": (RUST, "t.rs::tests::adds"),
    "java": (JAVA, "CalcTest::adds()"),
}


def found(language, old, new):
    text, id = PROJECTS[language]
    path = f"t.{language}"
    assert old in text
    ids = ["t.py::TestCalc::test_other", "other.py::TestCalc::test_add", id]
    sides = (Files({path: each, "other.py": ""}) for each in (text, text.replace(old, new)))
    return dict(weakened(ids, [path], *sides))


@pytest.mark.parametrize(
    ("language", "old", "new", "lost"),
    [
        ("py", "total == 3", "total", "assert total == 3"),
        ("py", "self.assertEqual(add(0, 0), 0)", "add(0, 0)", "self.assertEqual(add(0, 0), 0)"),
        ("py", ', match="int"', "", "pytest.raises(TypeError, match='int')"),
        ("py", "assert total", "if total: assert total", "assert total == 3"),
        ("py", "assert a == b", "assert a", "assert a == b"),
        ("js", "toBe(3)", "toBeDefined()", "expect(total).toBe(3)"),
        ("js", "expect(total).toBe(3);", "// expect(total).toBe(3);", "expect(total).toBe(3)"),
        ("js", ", /number/", "", "assert . throws ( function ( ) , / number / )"),
        ("go", "got != 3", "got < 0", "if got := add(1, 2); got != 3: fail"),
        ("go", "t.Errorf", "t.Logf", "if got := add(1, 2); got != 3: fail"),
        ("go", "require.NoError(t, run())", "run()", "require.NoError(t, run())"),
        ("rs", "assert_eq!(add(1, 2), 3)", "", "assert_eq!(add(1, 2), 3)"),
        ("java", "assertEquals(3, ", "assertNotNull(", "assertEquals(3, add(1, 2))"),
    ],
)
def test_a_lost_assertion_names_its_test(language, old, new, lost):
    assert found(language, old, new) == {PROJECTS[language][1]: lost}


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("py", "total", "result"),
        ("py", '"wrong"', '"not three"'),
        ("py", "add(0, 0), 0)", "add(0, 0),  # why\n 0,)"),
        ("py", "        same(", "        assert total\n        same("),
        ("py", "        self.assertEqual", "    def test_zero(self):\n        self.assertEqual"),
        ("js", "total", "sum"),
        ("js", '"', "'"),
        ("js", "expect(total).toBe(3);", "expect(total) // why\n.toBe(3)"),
        ("js", "expect(nothing)", ""),
        ("js", "toBe(10)", "toBeDefined()"),  # that is a namesake's
        ("go", '"wrong: %d"', '"got %d"'),
    ],
)
def test_other_changes_weaken_nothing(language, old, new):
    assert found(language, old, new) == {}
