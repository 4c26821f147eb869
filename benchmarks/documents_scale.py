"""The document reader's CPU time and memory on a file, and on one ten times its size. For Linux.

python -m benchmarks.documents_scale
"""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path

import docx
import pptx
import xlsxwriter

from tests.documents.samples import rezipped, saved
from tests.web import pdf
from toolcrib.documents.formats import read

SENTENCE = "The supplier delivers the goods within thirty days of the order."


def workbook(rows):
    with xlsxwriter.Workbook(buffer := BytesIO(), {"in_memory": True}) as book:
        sheet, money = book.add_worksheet(), book.add_format({"num_format": '"€"#,##0.00'})
        sheet.set_column("C:C", None, money)
        for n in range(rows):
            sheet.write_row(n, 0, [f"Order {n}", n, n * 1.25, "North", n % 7])
    return buffer.getvalue()


def word_file(paragraphs):
    style = '<w:pPr><w:pStyle w:val="ListNumber"/></w:pPr>'
    body = f"<w:p>{style}<w:r><w:t>{SENTENCE}</w:t></w:r></w:p>" * paragraphs
    return rezipped(
        saved(docx.Document()),
        "word/document.xml",
        lambda xml: xml.replace(b"<w:body>", f"<w:body>{body}".encode()),
    )


def deck(slides):
    presentation = pptx.Presentation()
    for _ in range(slides):
        for shape in presentation.slides.add_slide(presentation.slide_layouts[1]).placeholders:
            shape.text = SENTENCE
    return saved(presentation)


def report(pages):
    return pdf(*[f"BT /F 12 Tf 14 TL 50 750 Td {f'({SENTENCE}) Tj T* ' * 45}ET".encode()] * pages)


def cost(small, body):
    """In a fresh process, after a small file has loaded the libraries."""
    read("/a", "", small)
    Path("/proc/self/clear_refs").write_text("5")  # Start the peak of memory again.
    before, start = _peak_mb(), time.process_time()
    read("/a", "", body)
    return time.process_time() - start, _peak_mb() - before


def _peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main():
    print("| File | CPU s | At ten times the size | Added MB | At ten times the size |")
    print("|---" * 5 + "|")
    cases = [
        ("XLSX, {:,} rows of 5 cells", workbook, 5000),
        ("DOCX, {:,} numbered paragraphs", word_file, 2000),
        ("PPTX, {:,} slides", deck, 40),
        ("PDF, {:,} full pages", report, 20),
    ]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, make, size in cases:
            (cpu, mb), (cpu_10, mb_10) = (
                pool.submit(cost, make(2), make(n)).result() for n in (size, 10 * size)
            )
            print(f"| {name.format(size)} | {cpu:.2f} | {cpu_10:.2f} | {mb:.0f} | {mb_10:.0f} |")


if __name__ == "__main__":
    main()
