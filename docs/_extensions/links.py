"""Make links of plain reStructuredText, so that the pages need no markup that GitHub cannot show.

A link to ``page.rst`` or ``page.rst#section`` leads to the built page, and a literal that names one public class,
or any public name in full, leads to the API.
"""

import functools
import inspect
import re

from api_pages import find_home, find_public
from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.util import docname_join, logging

log = logging.getLogger(__name__)


@functools.cache
def find_targets():
    homes = {path: find_home(each) for path, each in find_public().items()}
    by_name = {}
    for path, each in find_public().items():
        if inspect.isclass(each):
            by_name.setdefault(path.rpartition(".")[2], set()).add(homes[path])
    modules = {module: module for module in (path.rpartition(".")[0] for path in homes) if "." in module}
    return homes | modules | {name: found.pop() for name, found in by_name.items() if len(found) == 1}


def link_names(app, doctree):
    for literal in list(doctree.findall(nodes.literal)):
        name = re.split(r"\(| \{", literal.astext())[0]
        if name in find_targets() and isinstance(literal.parent, nodes.paragraph | nodes.term):
            link = pending_xref("", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=find_targets()[name])
            link["refdoc"] = app.env.docname
            literal.parent.replace(literal, link)


def find_elsewhere(app, env, link, text):
    """A docstring names a class as its own module sees it, which is not always under its public path."""
    if link["refdomain"] == "py" and (target := find_targets().get(link["reftarget"])):
        return env.domains["py"].resolve_xref(env, link.get("refdoc"), app.builder, "obj", target, link, text)
    return None


def link_pages(app, doctree, docname):
    for link in doctree.findall(nodes.reference):
        if match := re.fullmatch(r"([\w./-]+)\.rst(?:#(.+))?", link.get("refuri", "")):
            page, section = docname_join(docname, match[1]), match[2]
            if page not in app.env.found_docs or (section and section not in app.env.get_doctree(page).ids):
                log.warning("There is no %s.", match[0], location=link)
            link["refuri"] = app.builder.get_relative_uri(docname, page) + (f"#{section}" if section else "")
            link["internal"] = True


def setup(app):
    app.connect("doctree-read", link_names)
    app.connect("missing-reference", find_elsewhere)
    app.connect("doctree-resolved", link_pages)
    return {"parallel_read_safe": True}
