"""Run the notebooks and store their outputs: ``python notebooks/make.py [NAME ...]``.

Nothing is downloaded. Real data are read from the folder that CLIMATE_OILMM_DATA names.
"""

import argparse
import base64
import io
import os
import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).resolve().parent
SETTINGS = {
    "CI": "true",  # The notebooks download nothing where this is set.
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
}
FIGURE_DPI = 85  # Keeps a notebook of a dozen figures under 1 MB.


def executed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        timeout=900,
        record_timing=False,
        extra_arguments=[f"--InlineBackend.rc=figure.dpi={FIGURE_DPI}"],
    )
    client.execute(cwd=FOLDER, env=os.environ | SETTINGS)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            outputs = [tidied(output) for output in cell.outputs]
            cell.outputs = [output for output in outputs if output.get("text") != ""]
    return notebook


def tidied(output: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """An output without what differs between runs: progress bars, and the paths in warnings."""
    if output.get("name") == "stderr":
        output.text = "".join(re.findall(r"\w*Warning: .*\n", output.text))
    if "image/png" in output.get("data", {}):
        output.data["image/png"] = in_256_colours(output.data["image/png"])
    return output


def in_256_colours(png: str) -> str:
    """A base64 PNG at a third of its size."""
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    small = io.BytesIO()
    image.quantize(256).save(small, "png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def main() -> None:
    known = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}")
    parser.add_argument("--output", type=Path, default=FOLDER, help="another folder to write to")
    arguments = parser.parse_args()
    names = [Path(name).stem for name in arguments.names] or known
    if unknown := set(names) - set(known):
        parser.error(f"there is no {unknown.pop()!r}; choose from {', '.join(known)}")
    if data := os.environ.get("CLIMATE_OILMM_DATA"):
        # The notebooks run in their own folder, where a relative path would find nothing.
        os.environ["CLIMATE_OILMM_DATA"] = str(Path(data).expanduser().resolve())
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in names:
        target = arguments.output / f"{name}.ipynb"
        nbformat.write(executed(FOLDER / target.name), target)
        print(f"Wrote {target.name} ({target.stat().st_size // 1000} kB)", flush=True)


if __name__ == "__main__":
    main()
