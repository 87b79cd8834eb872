"""A project with a bug, and changes to it."""

BUGGY = "def add(a, b):\n    return abs(a) + abs(b)\n\n\ndef double(a):\n    return 2 * a\n"
TESTS = "import calc\n\n\ndef test_double():\n    assert calc.double(2) == 4\n"
FILES = {"calc.py": BUGGY, "test_calc.py": TESTS}

FIX_A = "sed -i 's/abs(a)/a/' calc.py"
FIX_B = "sed -i 's/abs(b)/b/' calc.py"
BREAK = "sed -i 's/2 \\*/3 */' calc.py"
TEST_A = "echo 'def test_a(): assert calc.add(-1, 2) == 1' >> test_calc.py"
TEST_B = "echo 'def test_b(): assert calc.add(2, -1) == 1' >> test_calc.py"
