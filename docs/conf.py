"""Sphinx's settings. In the repository's root: ``sphinx-build -W -c docs . build/site``.

The root is the source folder, so that links to notebooks and figures are the same on the site as
on a repository host.
"""

import sys
from pathlib import Path

from climate_oilmm import __version__

sys.path.append(str(Path(__file__).with_name("_site")))

project = "climate_oilmm"
release = __version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "myst_nb",
    "sphinx_design",
    "notebook_gallery",
]

root_doc = "docs/index"
include_patterns = [
    "docs",
    "docs/**",
    "notebooks",
    "notebooks/*.ipynb",
    "figures",
    "figures/README.md",
    "licenses",
    "licenses/DATA.md",
    "CHANGELOG.md",
]
exclude_patterns = ["**/.ipynb_checkpoints"]

myst_heading_anchors = 4
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
smartquotes_action = "De"  # Quotes stay straight: readers copy values such as "auto".

default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # It would repeat the text of "data, variable" for each name.
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_copy_source = False
html_static_path = ["_site/site.css"]
html_css_files = ["site.css"]
templates_path = ["_site"]
html_additional_pages = {"index": "redirect.html"}
html_sidebars = {"docs/index": [], "docs/tutorial": [], "docs/gallery": []}
# The figures are drawn on white.
html_context = {"default_mode": "light"}
html_theme_options = {
    "navbar_end": [],
    "footer_start": [],
    "footer_end": [],
    "secondary_sidebar_items": ["page-toc"],
    "show_toc_level": 2,
}
