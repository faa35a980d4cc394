"""Configures Sphinx, with which `make docs` builds these pages into a site that needs no network."""

import posixpath

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

project = html_title = "fedrig"
extensions = ["myst_parser"]
source_suffix = {".md": "markdown"}
myst_heading_anchors = 4  # the same anchors as on GitHub
smartquotes = False  # which would turn the two hyphens of a flag into a dash
html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # a page that is opened from disk may not fetch the excerpts

# The pages of each section in reading order, from the section's folder unless they begin with a slash.
# The build fails on a page that is not listed.
NAVIGATION = {
    "Tutorial": "/tutorial",
    "Guides": """install experiments data own-model csv pretrained submodels own-algorithm selector flower-app
        devices networks traces deadline privacy studies results publishing boards kubernetes
        troubleshooting""",
    "Concepts": "glossary rounds fleets algorithms remedies statistics security",
    "Reference": """commands experiment-keys study-keys profile-keys presets compatibility python results
        files trace-formats variables limits stability""",
    "Findings": "papers remedies networks workloads accuracy speed",
    "Contributing": "/contributing",
}


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Appends the sidebar's contents to the first page, so that its file can stay plain Markdown."""
    if name != "index":
        return
    for caption, pages in NAVIGATION.items():
        entries = "\n".join(posixpath.join(caption.lower(), page) for page in pages.split())
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_navigation)
