"""The document reader beside markitdown: what each reads, and how fast, interleaved in one run.

    python -m benchmarks.documents FOLDER [--lost]

It needs `markitdown[pdf,docx,xlsx,xls,pptx]`. A lost word has three letters or more, and is in
markitdown's text but not in Toolcrib's, whose time includes the trip to its reader process.
"""

import argparse
import asyncio
import re
import time
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from markitdown import MarkItDown

from toolcrib.core.errors import ToolError
from toolcrib.documents.reader import Reader

SUFFIXES = (".pdf", ".docx", ".xlsx", ".xls", ".pptx")
# What markitdown writes that is not in the document.
MARKUP = re.compile(
    r"\]\([^)]*\)|\bNaN\b|\bNaT\b|Unnamed: \d+|<!-- Slide number: \d+ -->|\(cid:\d+\)"
    r"|\| Category \||### Notes:|\[unsupported chart\]|\\left|\\right|\\n|</?\w+>"
)


def letters(text):
    return unicodedata.normalize("NFKC", text).casefold()


def lost_words(ours, theirs):
    """Their words that we lack. Spaces do not count: readers of PDF differ over them."""
    unspaced = "".join(re.findall(r"[^\W\d_]+", letters(ours)))
    words = set(re.findall(r"[^\W\d_]{3,}", letters(MARKUP.sub(" ", theirs))))
    return words, {word for word in words if word not in unspaced}


async def toolcrib(reader, path):
    try:
        return (await reader.read(f"/{path.name}", "", path.read_bytes())).text
    except ToolError:
        return None


def markitdown(peer, path):
    try:
        return peer.convert(path).text_content
    except Exception:
        return None


async def measure(paths, show_lost):
    reader, peer, totals = Reader(), MarkItDown(), defaultdict(Counter)
    for path in {path.suffix: path for path in paths}.values():  # Imports are not a file's cost.
        await toolcrib(reader, path)
        markitdown(peer, path)
    for path in paths:
        start = time.perf_counter()
        ours = await toolcrib(reader, path)
        middle = time.perf_counter()
        theirs = markitdown(peer, path)
        end = time.perf_counter()
        row = Counter(files=1, ours=ours is not None, theirs=theirs is not None)
        lost = {"(the whole file)"} if ours is None and theirs is not None else set()
        if ours is not None and theirs is not None:
            words, lost = lost_words(ours, theirs)
            row.update(words=len(words), lost=len(lost), seconds=middle - start, peer=end - middle)
        if show_lost and lost:
            print(path, len(lost), sorted(lost)[:8])
        totals[path.suffix[1:].upper()].update(row)
    reader.close()
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lost", action="store_true", help="name the words that are lost")
    options = parser.parse_args()
    paths = sorted(path for path in options.folder.rglob("*") if path.suffix in SUFFIXES)
    totals = asyncio.run(measure(paths, options.lost))
    print("| Format | Files | Read by Toolcrib | By markitdown | Its words lost | Time, its = 1 |")
    print("|---" * 6 + "|")
    for name, row in sorted(totals.items()):
        counts = f"{row['files']} | {row['ours']} | {row['theirs']}"
        ratio = row["seconds"] / row["peer"]
        print(f"| {name} | {counts} | {row['lost']:,} of {row['words']:,} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
