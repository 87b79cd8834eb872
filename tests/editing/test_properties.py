import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from handrail.editing.decision import decide_range
from handrail.editing.document import Document, LineEdit
from handrail.editing.patch import parse_patch, replace_text
from tests.editing import samples

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
CONTENT = [b"", b"a", b" a ", b"\tb", b"caf\xe9", "é\u2028".encode(), b"\x0c", b"c\rd"]
raw_lines = st.lists(
    st.builds(bytes.__add__, st.sampled_from(CONTENT), st.sampled_from([b"\n", b"\r\n"])),
    max_size=6,
)
boms = st.sampled_from([b"", b"\xef\xbb\xbf"])
last_lines = st.sampled_from([b"", b"z"])


@seeded
@given(st.binary(max_size=40))
def test_any_bytes_come_back(data):
    assert Document.from_bytes(data).to_bytes() == data


@seeded
@given(boms, raw_lines, st.sampled_from([b"\n", b"\r\n"]), raw_lines, last_lines)
def test_every_dialect_leaves_untouched_bytes_alone(bom, above, ending, below, last):
    head, tail = bom + b"".join(above), b"".join(below) + last
    before = Document.from_bytes(head + b"OLD" + ending + tail)
    context = "".join(f" {line}\n" for line in before.lines[: len(above)])
    patch = f"*** Begin Patch\n*** Update File: a\n{context}-OLD\n+x\n+y\n*** End Patch"
    for after in (
        before.replace(len(above) + 1, len(above) + 1, ["x", "y"]),
        replace_text(before, "OLD", "x\ny"),
        parse_patch(patch)[0].applied_to(before)[0],
    ):
        assert after.to_bytes() == head + b"x" + ending + b"y" + ending + tail


@seeded
@given(
    st.text("ab \n", max_size=12),
    st.text("ab\n", min_size=1, max_size=3),
    st.text("c\n", max_size=3),
)
def test_replacing_text_is_what_str_replace_does(around, old, new):
    old = old[:1] + "X" + old[1:] if len(old) > 1 else "X" + old
    text = around[:6] + old + around[6:]
    assert replace_text(samples.document(text), old, new).to_bytes().decode() == text.replace(
        old, new
    )


@seeded
@given(st.data())
def test_whatever_is_applied_compiles_and_only_a_syntax_error_is_mended(data):
    lines = samples.CART.splitlines()
    first = data.draw(st.integers(1, len(lines)))
    last = min(len(lines), first + data.draw(st.integers(0, 5)))
    cut = data.draw(st.sampled_from([0, 4, 8]))
    text = [
        line.removeprefix(" " * cut).replace("items", "goods") for line in lines[first - 1 : last]
    ]
    start, end = (number + data.draw(st.integers(-2, 2)) for number in (first, last))
    assume(1 <= start <= end + 1 <= len(lines) + 1)
    edit = LineEdit("a.py", samples.document(samples.CART), start, end, tuple(text))
    decision = decide_range(edit, samples.settings())
    if decision.mended:
        with pytest.raises(SyntaxError):
            compile(edit.after.to_bytes(), "a.py", "exec")
    if not decision.errors:
        applied = decision.mended or edit
        compile(applied.after.to_bytes(), "a.py", "exec")
        assert " ".join(applied.text).split() == " ".join(text).split()
