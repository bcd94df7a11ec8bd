"""Write a page in ``docs/api`` for each module with public names, so that no list of them is kept by hand."""

import functools
import importlib
import inspect
import re
from pathlib import Path

from sphinx.util.inspect import signature, stringify_signature

import learnkit

PLAIN_MODULES = ["learnkit.analysis.estimators", "learnkit.monitoring.metrics"]
"""Public, though not packages."""


def list_names(module):
    if hasattr(module, "__all__"):
        return sorted(module.__all__, key=str.lower)
    functions = inspect.getmembers(module, inspect.isfunction)
    return [name for name, each in functions if each.__module__ == module.__name__ and not name.startswith("_")]


@functools.cache
def find_public():
    """Each public object by its path, with the shortest paths first."""
    root = Path(learnkit.__file__).parent
    files = [file for file in root.rglob("__init__.py") if "\n__all__ = " in file.read_text(encoding="utf-8")]
    names = [".".join(file.parent.relative_to(root.parent).parts) for file in files] + PLAIN_MODULES
    modules = map(importlib.import_module, sorted(names, key=lambda name: (name.count("."), name)))
    found = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in list_names(module)}
    return {path: each for path, each in found.items() if not inspect.ismodule(each)}


def find_home(subject):
    """The path under which an object is described, if it is public."""
    return next((path for path, each in find_public().items() if each is subject), None)


def is_ours(kind):
    return kind.__module__.startswith("learnkit.")


def is_hidden(kind):
    return is_ours(kind) and not find_home(kind)


def describe(path, subject):
    name = path.rpartition(".")[2]
    if inspect.isfunction(subject):
        return f".. autofunction:: {name}\n"
    if not is_defined(subject):
        return f".. py:data:: {name}\n\n   ``{subject}``\n"
    # What a class inherits from one that has no entry is shown with it, unless a public base shows it already.
    shown = {base for each in subject.__mro__[1:] if not is_hidden(each) for base in each.__mro__}
    stops = ", ".join(sorted(base.__name__ for base in shown))
    # Autodoc would repeat inherited attributes regardless, and show the methods that scikit-learn generates.
    inherited = {key for base in shown for key in inspect.get_annotations(base)}
    left_out = inherited - inspect.get_annotations(subject).keys()
    left_out |= {key for key in dir(subject) if re.fullmatch(r"set_\w+_request", key)}
    options = ["members:", f"inherited-members: {stops}", f"exclude-members: {', '.join(sorted(left_out))}"]
    return f".. autoclass:: {name}\n" + "".join(f"   :{option}\n" for option in [*options, "show-inheritance:"])


def write_page(module, members):
    own = {path: each for path, each in members.items() if find_home(each) == path}
    parts = [f"{module}\n{'=' * len(module)}\n", f".. automodule:: {module}\n"]
    if others := [f":obj:`~{find_home(each)}`" for path, each in members.items() if path not in own]:
        parts.append(f"It also holds {', '.join(others)}.\n")
    if len(own) > 3:
        names = "".join(f"   {path.rpartition('.')[2]}\n" for path, each in own.items() if is_defined(each))
        parts.append(f".. autosummary::\n   :signatures: none\n\n{names}")
    return "\n".join([*parts, *(describe(path, each) for path, each in own.items())]) if own else None


def is_defined(subject):
    """Whether it is a class or function of ours, and not a name for a type."""
    return (inspect.isclass(subject) or inspect.isfunction(subject)) and is_ours(subject)


def write_pages(app):
    modules = {}
    for path, each in find_public().items():
        modules.setdefault(path.rpartition(".")[0], {})[path] = each
    pages = {f"{module}.rst": text for module, members in modules.items() if (text := write_page(module, members))}
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for file in folder.glob("*.rst"):
        if file.read_text(encoding="utf-8") != pages.get(file.name):
            file.unlink()
    for name, text in pages.items():
        if not (folder / name).exists():
            (folder / name).write_text(text, encoding="utf-8")


def name_public_bases(app, name, kind, options, bases):
    def find_nearest(kind):
        return [each for base in kind.__bases__ for each in (find_nearest(base) if is_hidden(base) else [base])]

    nearest = list(dict.fromkeys(find_nearest(kind)))
    nearest = [base for base in nearest if not any(other is not base and base in other.__mro__ for other in nearest)]
    bases[:] = [f":class:`~{home}`" if (home := find_home(base)) else base for base in nearest]


def show_constructor(app, what, name, subject, options, arguments, returned):
    """Show the arguments of ``__init__``, which autodoc passes over if the class has a ``__new__``."""
    if what == "class" and inspect.isfunction(subject.__init__) and is_ours(subject.__init__):
        return stringify_signature(signature(subject.__init__, bound_method=True), show_annotation=False), None
    return None


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-bases", name_public_bases)
    app.connect("autodoc-process-signature", show_constructor)
    return {"parallel_read_safe": True}
