"""Sphinx's settings for `make docs`."""

import re

import quietct

project = "quietct"
release = quietct.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_click",
]

myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
# The docstrings give shapes and units, which say more than the annotations do.
autodoc_typehints = "none"
napoleon_use_ivar, napoleon_attr_annotations = True, False
default_role = "py:obj"

html_theme = "furo"
html_title = f"quietct {release}"
html_show_copyright = html_copy_source = False


def point_links_into_the_site(app, *args):
    """Pages link to the files at the top of the repository, which have other names here."""
    text = args[-1]
    text[0] = re.sub(r"\]\((\.\./)?CHANGELOG\.md", "](/changes.md", text[0])
    text[0] = re.sub(r"\]\((\.\./)?README\.md", "](/index.md", text[0])
    text[0] = re.sub(r"\]\((LICENSE|CITATION\.cff|deploy/)", r"](../\1", text[0])


def setup(app):
    app.connect("source-read", point_links_into_the_site)
    app.connect("include-read", point_links_into_the_site)
