"""The ``notebook-gallery`` directive: a card for each notebook, from its stored text and output."""

import base64
import io
import re
from pathlib import Path

import nbformat
from docutils.nodes import Node
from PIL import Image
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

THUMBNAIL_PIXELS = (640, 400)


def thumbnail(cells: list[nbformat.NotebookNode]) -> str | None:
    """A data URI of the figure in the cell tagged ``thumbnail``, or else of the first figure."""
    tagged = [cell for cell in cells if "thumbnail" in cell.metadata.get("tags", [])]
    for cell in tagged or cells:
        for output in cell.get("outputs", []):
            for kind, content in output.get("data", {}).items():
                if kind in ("image/png", "image/jpeg"):
                    image = Image.open(io.BytesIO(base64.b64decode(content))).convert("RGBA")
                    image.thumbnail(THUMBNAIL_PIXELS)
                    buffer = io.BytesIO()
                    image.save(buffer, format="png")
                    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return None


def card(path: Path) -> str:
    """The MyST text of a card, with the notebook's title and first sentence."""
    cells = nbformat.read(path, as_version=4).cells
    title, _, text = cells[0].source.partition("\n")
    sentence = re.split(r"(?<=[a-z0-9)]{2}\.)\s|\n\n", text.strip())[0]
    # The whole card is a link, and links do not nest.
    sentence = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", sentence)
    options = [f":link: /notebooks/{path.stem}", ":link-type: doc"]
    if picture := thumbnail(cells):
        options.append(f":img-top: {picture}")
    return "\n".join([f"```{{grid-item-card}} {title.lstrip('# ')}", *options, "", sentence, "```"])


class NotebookGallery(SphinxDirective):
    """The notebooks that the arguments name come first, and the rest follow by name."""

    optional_arguments = 99

    def run(self) -> list[Node]:
        folder = Path(self.env.srcdir, "notebooks")
        leading = [folder / name for name in self.arguments]
        paths = leading + sorted(set(folder.glob("*.ipynb")) - set(leading))
        for path in paths:
            self.env.note_dependency(path)
        grid = ["````{grid} 1 2 3 3", ":gutter: 3", "", *map(card, paths), "````"]
        pages = [f"/notebooks/{path.stem}" for path in paths]
        toctree = ["```{toctree}", ":hidden:", "", *pages, "```"]
        return self.parse_text_to_nodes("\n".join(grid + toctree))


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("notebook-gallery", NotebookGallery)
    return {"parallel_read_safe": True}
