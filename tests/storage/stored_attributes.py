"""What each of learnkit's classes stores, read from its source, and the list of what it stored when first released.

``python -m tests.storage.stored_attributes`` adds the classes that the list lacks. A line that is there never changes:
a line in ``learnkit/storage/migrations.py`` says what has become of an attribute since.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
import textwrap
from pathlib import Path

from torch import nn

import learnkit
from learnkit._support.classes import is_ours
from learnkit.storage import Stateful

LIST = Path(__file__).with_suffix(".txt")
PACKAGES = "spaces datasets monitoring costs rules layers termination models algorithms extensions compat".split()
# They are made afresh for each pass or each record, or live outside any run.
NEVER_STORED = {"ChannelEvaluator", "FlatObjective", "NoBatchSizeError", "Reduced"}


def list_storable_classes():
    """By name: the public ones, every module and ``Stateful``, and the helpers that those make for their attributes."""
    kinds, helpers = [], []
    for info in pkgutil.walk_packages(learnkit.__path__, "learnkit."):
        package = info.name.split(".")[1]
        if package in PACKAGES and info.name != "learnkit.compat.__main__":
            module = importlib.import_module(info.name)
            public = [getattr(module, name) for name in getattr(module, "__all__", ())]
            own = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == info.name]
            kinds += [*public, *(kind for kind in own if issubclass(kind, nn.Module | Stateful))]
            helpers += own
    kinds = {kind for kind in kinds if isinstance(kind, type) and is_ours(kind) and kind.__name__ not in NEVER_STORED}
    made = {name for kind in kinds for base in filter(is_ours, kind.__mro__) for name in _read_class(base)[1]}
    kinds |= {kind for kind in helpers if kind.__name__ in made - NEVER_STORED}
    return {f"{kind.__module__.split('.')[1]}.{kind.__name__}": kind for kind in kinds}


def list_attributes(kind):
    """All that it, or a base, sets on ``self`` or declares, less its machinery."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    declared = [name for base in bases for name in [*vars(base), *inspect.get_annotations(base)]]
    names = {name for base in bases for name in _read_class(base)[0]} - {each for each in declared if each[0] == "_"}
    return {name for name in names if not isinstance(inspect.getattr_static(kind, name, None), property)}


def read_list():
    """For each class, the format in which it first appeared and its attributes then."""
    rows = [line.replace(":", "").split() for line in LIST.read_text().splitlines() if not line.startswith("#")]
    return {name: (int(format), attributes) for format, name, *attributes in rows}


@functools.cache
def _read_class(kind):
    """The attributes in its source, and the names of the classes that it calls to make stored ones."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    fields = [each for each in tree.body if isinstance(each, ast.AnnAssign)]
    names = {each.target.id for each in fields if "ClassVar" not in ast.unparse(each.annotation)}
    names |= {name for name, value in vars(kind).items() if isinstance(value, functools.cached_property)}
    machinery, made = {name for name in {*names, *vars(kind)} if name[0] == "_"}, set()
    for node in ast.walk(tree):
        if _is_set_on_self(node):
            names.add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("self.register_"):
            names |= {each.value for each in node.args[:1] if isinstance(each, ast.Constant)}
        elif isinstance(node, ast.Assign):
            targets = [each for target in node.targets for each in ast.walk(target) if _is_set_on_self(each)]
            if any(target.attr not in machinery for target in targets):
                made |= {ast.unparse(each.func) for each in ast.walk(node.value) if isinstance(each, ast.Call)}
    return names, made


def _is_set_on_self(node):
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"


def add_new_classes(format):
    listed, kinds = read_list(), list_storable_classes()
    with LIST.open("a") as file:
        for name in sorted(kinds.keys() - listed.keys()):
            print(format, f"{name}:", *sorted(list_attributes(kinds[name])), file=file)


if __name__ == "__main__":
    from learnkit.storage.migrations import FORMAT

    add_new_classes(FORMAT)
