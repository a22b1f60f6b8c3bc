"""Make the tutorial's pictures by running its code: each is the figure of the block above it.

python docs/images/tutorial.py
"""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from make import save

DOCS = Path(__file__).resolve().parents[1]
BLOCK_AND_PICTURE = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[.*?\]\((.*?)\))?", re.S | re.M)

if __name__ == "__main__":
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    names = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for code, picture in BLOCK_AND_PICTURE.findall(page):
            exec(code, names)
            if picture:
                save(plt.gcf(), DOCS / picture)
