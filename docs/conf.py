"""Sphinx's settings for the manual. `make docs` builds it."""

import refold

project = "refold"
release = refold.__version__

extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["README.md", "site"]  # index.md includes README.md
templates_path = ["site/templates"]

# Headings get the anchors that GitHub gives them, so that a link works in both places.
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: curly quotes would spoil the values that docstrings quote

default_role = "literal"  # docstrings put code between single backticks
autodoc_typehints = "none"  # each parameter's type is in the docstring
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"refold {release}"
html_static_path = ["site/static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False


def hide_signature_of_results(app, what, name, obj, options, signature, returned):
    """Users never make a result themselves, so its constructor is of no use to them."""
    if isinstance(obj, type) and issubclass(obj, refold.Result):
        return "", None
    return None


def setup(app):
    app.connect("autodoc-process-signature", hide_signature_of_results)
