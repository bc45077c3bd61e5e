"""Sphinx's settings for the manual. `make docs` builds it."""

import refold

project = "refold"
release = refold.__version__

extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["README.md", "site"]  # index.md includes README.md
templates_path = ["site/templates"]

# Headings get the anchors that GitHub gives them, so that a link works in both places.
myst_heading_anchors = 4
smartquotes = False  # it would turn --option into a dash

default_role = "literal"  # docstrings put code between single backticks
autodoc_typehints = "none"  # each parameter's type is in the docstring
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"refold {release}"
html_static_path = ["site/static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
