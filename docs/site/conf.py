"""Sphinx's settings. `python -m docs.site` gathers the pages, and then calls Sphinx with these."""

import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

import econml_lite as el

project = html_title = "econml_lite"
release = el.__version__
root_doc = "docs/index"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
exclude_patterns = [".doctrees"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = myst_dmath_allow_space = False  # "$5 or $6" is money
myst_heading_anchors = 4
nb_execution_mode = "off"  # the vignettes are stored with their outputs, and have their own tests
smartquotes = False

default_role = "literal"
add_module_names = False
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
python_use_unqualified_type_names = True
napoleon_google_docstring = napoleon_attr_annotations = False
napoleon_use_param = False  # or a description shared by "a, b" is printed twice
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_extra_path = ["index.html"]
html_show_copyright = html_show_sphinx = html_copy_source = html_show_sourcelink = False
html_search_scorer = str(Path(__file__).with_name("scorer.js"))
html_use_index = False
html_math_renderer = "mathml"


def as_plain_text(app, what, name, thing, options, lines):
    """Docstrings are written for help(), so keep two of their habits from being read as markup."""
    lines[:] = [re.sub(r"(?<= )\|(?=\w+\|)", r"\\|", line) for line in lines]  # |t|
    if what == "property" and lines:
        lines[0] = f": {lines[0]}"  # or the words before a colon would pass for its type


def write_mathml(writer, node):
    """Browsers set MathML themselves, with no script and no network."""
    if isinstance(node, nodes.math_block):
        writer.body.append(f'<div class="math">{convert(node.astext(), display="block")}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def setup(app):
    app.connect("autodoc-process-docstring", as_plain_text, priority=400)  # before napoleon
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
