"""A small module to edit, and ways to call the engine."""

from handrail.config.settings import load_settings
from handrail.editing.decision import decide_file, decide_range
from handrail.editing.document import Document, LineEdit, split_lines

CART = '''\
import math


class Cart:
    """A basket of goods."""

    def __init__(self, owner):
        self.owner = owner
        self.items = []

    @property
    def total(self):
        prices = [item.price for item in self.items]
        return math.fsum(prices)

    def add(self, item):
        """Put an item in."""
        try:
            item.reserve(self.owner)
        except KeyError as error:
            self.failed = error
        self.items.append(item)

    def describe(self):
        return dict(
            owner=self.owner,
            count=len(self.items),
        )


def empty_cart(owner):
    name = owner.strip()
    return Cart(name)
'''


def document(text):
    return Document.from_bytes(text.encode())


def settings(**changes):
    return load_settings("default").interface.model_copy(update=changes)


def change(start, end, text, source=CART, path="a.py"):
    return LineEdit(path, document(source), start, end, tuple(split_lines(text)))


def by_range(start, end, text, source=CART, path="a.py", **changes):
    return decide_range(change(start, end, text, source, path), settings(**changes))


def by_content(path, before, after, **changes):
    return decide_file(path, document(before), document(after), settings(**changes))
