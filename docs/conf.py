"""Sphinx's settings. `make docs` builds from the repository's root, where the links start."""

import importlib.metadata
import re

from recsys_jax.cli.command import help_text
from recsys_jax.cli.main import COMMANDS, InputAndOutput
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.cluster import Hardware

project = html_title = "recsys-jax"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_external_toc"]
include_patterns = ["README.md", "BUILD_NOTES.md", "CHANGELOG.md", "data/README.md", "docs/*.md"]
external_toc_path = "docs/toc.yml"

myst_heading_anchors = 4  # As on GitHub.
smartquotes = False  # They would turn the two hyphens of a flag into a dash.
default_role = "literal"  # Single backticks in a docstring mean code, as in Markdown.
autodoc_typehints = "none"  # The docstrings give shapes, which say more.
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_copy_source = False

_SHARED_FLAGS = {InputAndOutput: "Input and output", ReadOptions: "Reading", Hardware: "Hardware"}


def _add_flags(app, page, source):
    """Appends the text of --help to commands.md, with the shared flags only once."""
    if page != "docs/commands":
        return
    for name, command in COMMANDS.items():
        own = [options for options in command.options if options not in _SHARED_FLAGS]
        titles = [title for options, title in _SHARED_FLAGS.items() if options in command.options]
        links = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
        source[0] += f"\n## `{name}`\n\n{command.about}\n\n```text\n{help_text(own)}```\n"
        source[0] += f"\nIt also takes the flags under {links}.\n" if links else ""
    for options, title in _SHARED_FLAGS.items():
        source[0] += f"\n## {title}\n\n```text\n{help_text([options])}```\n"


def _tidy_signature(app, what, name, value, options, signature, returns):
    """Leaves out the two fields that flax adds to every module, and a private default's name."""
    if signature:
        return re.sub(r", parent=.*", ")", signature).replace("_DEFAULTS", "ReadOptions()"), returns
    return None


def setup(app):
    app.connect("source-read", _add_flags)
    app.connect("autodoc-process-signature", _tidy_signature)
