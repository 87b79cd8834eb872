import ast
import sysconfig
from pathlib import Path

import pytest

from handrail.editing.document import Document
from handrail.editing.outline import enclosing, outline
from handrail.editing.statements import parse
from tests.editing.samples import CART, document


@pytest.mark.parametrize(
    ("path", "source", "names"),
    [
        ("a.py", "class A:\n  async def f(self): ...\ndef g(:\n", "A A.f g"),
        ("a.js", "class A { f() {} g = () => 1 }\nconst h = () => {};\nlet x = 1;", "A A.f A.g h"),
        ("a.js", "A.prototype.f = function () {};\nexport function g() {}", "A.f g"),
        ("a.ts", "interface I {}\ntype T = 1;\nexport class A {\n  f(): void {}\n}", "I T A A.f"),
        ("a.ts", "export const X = factory(1);\nconst y = factory(2);", "X"),
        ("A.java", "class A {\n  A() {}\n  @Override\n  void f() {}\n}", "A A.A A.f"),
        ("a.go", "package a\ntype S struct{}\nfunc (s *S) F() {}\nfunc G() {}", "S S.F G"),
        ("a.rs", "struct S;\nimpl<T> Tr for S<T> {\n  fn f() {}\n}", "S S S.f"),
        ("a.c", "struct s { int x; };\nstatic char *f(struct s a) { return 0; }", "s f"),
        ("a.cpp", "void A::f() {}", "A.f"),
        ("a.txt", "def f(): ...", ""),
    ],
)
def test_definitions_are_found(path, source, names):
    assert [symbol.name for symbol in outline(path, document(source))] == names.split()


@pytest.mark.parametrize(
    ("line", "name"), [(1, None), (5, "Cart"), (28, "Cart.describe"), (29, None)]
)
def test_the_innermost_definition_encloses_a_line(line, name):
    assert getattr(enclosing("a.py", document(CART), line), "name", None) == name


@pytest.mark.parametrize("name", ["argparse", "doctest", "typing", "tokenize", "dataclasses"])
def test_the_structure_is_what_pythons_own_parser_sees(name):
    source = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_bytes()
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    module = parse(Document.from_bytes(source))
    assert [(d.first, d.end, d.name) for d in module.definitions] == sorted(
        (node.lineno, node.end_lineno, node.name) for node in nodes
    )
    assert not module.faults
    assert not module.broken_blocks()
