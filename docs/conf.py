"""Sphinx's settings. ``make docs`` builds the manual into ``docs/_build``."""

import sys
from pathlib import Path

import learnkit

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "learnkit"
release = learnkit.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "api_pages", "cli_page", "links"]
exclude_patterns = ["_build"]
highlight_language = "none"

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # The types stand under each docstring's Args.
autosummary_generate = False
napoleon_use_ivar = True
add_module_names = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 110
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"learnkit {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False
