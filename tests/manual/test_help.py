"""``help()`` on a public class or function says what it is, and describes all that it takes."""

import doctest
import inspect
import pydoc
import re
import runpy

import pytest

from learnkit._support.docstrings import complete_help, list_arguments, read_arguments
from learnkit.algorithms import SGD
from tests.manual.pages import DOCS

API = runpy.run_path(str(DOCS / "_extensions" / "api_pages.py"))
DEFINED = {API["find_home"](each): each for each in API["find_public"]().values() if API["is_defined"](each)}
PACKAGES = sorted({path.rpartition(".")[0] for path in DEFINED})


def list_members(package):
    return {path: each for path, each in DEFINED.items() if path.rpartition(".")[0] == package}


def find_disagreements(subject):
    """Names under ``Args`` that it does not take, and arguments that are not there."""
    return read_arguments(subject.__doc__).keys() ^ list_arguments(subject).keys()


def count_uses(name):
    """How often the manual and the example configs build or call it."""
    files = [*DOCS.glob("*.rst"), *(DOCS.parent / "configs").rglob("*.yaml")]
    return sum(len(re.findall(rf"!obj:learnkit[\w.]*\.{name}\b|\b{name}\(", file.read_text("utf-8"))) for file in files)


@pytest.mark.parametrize("package", PACKAGES)
def test_each_name_begins_with_a_sentence_of_its_own(package):
    firsts = {path: (each.__doc__ or "").strip().partition("\n\n")[0] for path, each in list_members(package).items()}
    assert {path: text for path, text in firsts.items() if not re.fullmatch(r"[A-Z]\S*( \S+){3,}\.", text)} == {}


@pytest.mark.parametrize("package", PACKAGES)
def test_docstrings_agree_with_signatures(package):
    subjects = list_members(package)
    for path, each in list(subjects.items()):
        methods = inspect.getmembers(each, inspect.isfunction) if inspect.isclass(each) else []
        subjects |= {f"{path}.{name}": it for name, it in methods if API["is_ours"](it) and read_arguments(it.__doc__)}
    assert {
        path: sorted(names) for path, each in subjects.items() if (names := find_disagreements(each) - {"self"})
    } == {}


@pytest.mark.parametrize("package", PACKAGES)
def test_signatures_print_readably(package):
    pages = {path: pydoc.plain(pydoc.render_doc(each)) for path, each in list_members(package).items()}
    assert [path for path, page in pages.items() if re.search(r"\bInterval\(", page)] == []
    signatures = {
        path: str(inspect.signature(each)) for path, each in list_members(package).items() if list_arguments(each)
    }
    assert {path: text for path, text in signatures.items() if "**kwargs" in text} == {}


def test_the_most_used_classes_have_an_example():
    classes = {path: each for path, each in DEFINED.items() if inspect.isclass(each) and ".compat." not in path}
    most_used = sorted(classes, key=lambda path: -count_uses(path.rpartition(".")[2]))[:40]
    assert [path for path in most_used if not doctest.DocTestParser().get_examples(classes[path].__doc__)] == []


def test_inherited_arguments_are_shown_with_their_types():
    assert "monitoring_batch_size" in inspect.signature(SGD).parameters
    assert "    monitoring_batch_size (int >= 1): " in SGD.__doc__


def test_completing_twice_changes_nothing():
    before = SGD.__doc__, inspect.signature(SGD)
    complete_help(SGD)
    assert (SGD.__doc__, inspect.signature(SGD)) == before


def test_a_subclass_keeps_its_own_signature():
    class Slow(SGD):
        def __init__(self, pause: float, **kwargs):
            super().__init__(**kwargs)

    assert list(inspect.signature(Slow).parameters) == ["pause", "kwargs"]


def test_a_docstring_that_disagrees_is_found():
    def scale(values, factor):
        """Multiply.

        Args:
            values: What to scale.
            amount: By how much.
        """

    scale.__module__ = "learnkit"
    assert find_disagreements(scale) == {"amount", "factor"}
