from datetime import date, datetime, time
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.documents.samples import picture, rezipped, saved, xlsx
from toolcrib.core.errors import ToolError
from toolcrib.documents.formats import read
from toolcrib.documents.office import container

SHEET = "xl/worksheets/sheet1.xml"


def text_of(body):
    return read("/a", "text/plain", body).text


def test_every_sheet_is_a_table_with_its_dates_and_exact_numbers():
    sales = [
        ["Sales"],
        [],
        [None, "when", "sum", "note"],
        [None, date(2026, 1, 2), 1234567890123, "a|b\nc"],
        [None, datetime(2026, 1, 2, 9, 30), 0.1 + 0.2, True],
        [None, time(9, 30), 0, "007"],
    ]
    book = openpyxl.load_workbook(BytesIO(xlsx(Sales=sales, Rates=[[1e-7]], Spare=[])))
    book["Rates"].sheet_state = "hidden"
    assert text_of(saved(book)).split("\n") == [
        "## Sales",
        "",
        "| Sales |  |  |  |",
        "| --- | --- | --- | --- |",
        "|  | when | sum | note |",
        "|  | 2026-01-02 | 1234567890123 | a\\|b c |",
        "|  | 2026-01-02 09:30:00 | 0.3 | TRUE |",
        "|  | 09:30:00 | 0 | 007 |",
        *["", "## Rates (hidden)", "", "| 1e-07 |", "| --- |"],
        *["", "## Spare", "", "(empty)"],
    ]


def test_a_formula_gives_its_last_value_or_else_itself_and_an_error_shows():
    fresh = xlsx(S=[[], [None, 2, "=B2*21", "#DIV/0!"]])
    assert "| 2 | =B2*21 | #DIV/0! |" in text_of(fresh)
    calculated = rezipped(fresh, SHEET, lambda xml: xml.replace(b"<v></v>", b"<v>42</v>"))
    assert "| 2 | 42 | #DIV/0! |" in text_of(calculated)


def test_a_word_file_keeps_its_structure_notes_and_margins():
    document = docx.Document()
    document.add_heading("Terms", 1)
    price = document.add_paragraph("Pay 10")
    price.add_run("3").font.superscript = True
    document.add_comment(price.runs, "Too much?", initials="")
    document.add_paragraph("milk", "List Bullet")
    cells = [cell for row in document.add_table(2, 2).rows for cell in row.cells]
    for cell, text in zip(cells, "abcd", strict=True):
        cell.text = text
    document.sections[0].header.paragraphs[0].text = "Ref 77"
    text = text_of(saved(document))
    assert text.startswith(
        "# Terms\n\nPay 10^3[1]\n\n- milk\n\n| a | b |\n| --- | --- |\n| c | d |"
    )
    assert text.endswith("Too much?\n\n[Header] Ref 77")


def test_clauses_have_the_numbers_that_word_shows():
    document = docx.Document()
    levels = [("decimal", "%1.", 4), ("decimal", "%1.%2", 1), ("lowerRoman", "(%3)", 4)]
    scheme = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for n, (style, label, start) in enumerate(levels)
    )
    again = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    for xml in (
        f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{scheme}</w:abstractNum>',
        f'<w:num {nsdecls("w")} w:numId="90"><w:abstractNumId w:val="90"/></w:num>',
        f'<w:num {nsdecls("w")} w:numId="91"><w:abstractNumId w:val="90"/>{again}</w:num>',
    ):
        document.part.numbering_part.element.append(parse_xml(xml))
    for list_id, depth in [(90, 0), (90, 1), (90, 2), (90, 1), (90, 0), (90, 1), (91, 0)]:
        properties = document.add_paragraph("x").paragraph_format.element.get_or_add_pPr()
        properties.get_or_add_numPr().get_or_add_numId().val = list_id
        properties.numPr.get_or_add_ilvl().val = depth
        document.add_paragraph("y")
    for _ in range(2):
        document.add_paragraph("x", "List Number")
        document.add_paragraph("y")
    labels = text_of(saved(document)).split()[::3]
    assert labels == ["4.", "4.1", "(iv)", "4.2", "5.", "5.1", "1.", "1.", "2."]


def test_an_equation_becomes_tex_and_tracked_changes_count_as_accepted():
    document = docx.Document()
    parts = [
        "<m:oMath {}><m:f><m:num><m:r><m:t>3</m:t></m:r></m:num><m:den><m:rad><m:deg/>"
        "<m:e><m:r><m:t>4</m:t></m:r></m:e></m:rad></m:den></m:f></m:oMath>",
        "<w:del {}><w:r><w:delText>9</w:delText></w:r></w:del>",
        "<w:ins {}><w:r><w:t>5</w:t></w:r></w:ins>",
    ]
    paragraph = document.add_paragraph().paragraph_format.element
    paragraph.extend(parse_xml(part.format(nsdecls("w", "m"))) for part in parts)
    assert text_of(saved(document)) == r"$\frac{3}{\sqrt{4}}$5"


def test_slides_have_their_groups_tables_charts_and_notes():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Plan"
    slide.shapes.add_table(1, 1, 0, 20, 9, 9).table.cell(0, 0).text = "cell"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 10, 9, 9).text = "grouped"
    data = CategoryChartData()
    data.categories = ["Q1", "Q2"]
    data.add_series("Sales", [0, 2.5])
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 30, 9, 9, data)
    slide.shapes.add_picture(BytesIO(picture()), 0, 40)
    slide.notes_slide.notes_text_frame.text = "Speak up"
    deck.slides.add_slide(deck.slide_layouts[6])
    assert text_of(saved(deck)).split("\n\n") == [
        "## Slide 1: Plan",
        "grouped",
        "| cell |\n| --- |",
        "Chart",
        "|  | Sales |\n| --- | --- |\n| Q1 | 0 |\n| Q2 | 2.5 |",
        "[Image: image.png]",
        "Notes: Speak up",
        "## Slide 2",
    ]


def zipped(name, content):
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def ole(stream):
    return b"\xd0\xcf\x11\xe0" + bytes(508) + f"{stream}\0".encode("utf-16-le")


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (xlsx(S=[[1]])[:-200], "damaged or cut off"),
        (rezipped(saved(docx.Document()), "word/document.xml", lambda x: x[:99]), "damaged"),
        (zipped("a.txt", "a"), "a ZIP archive"),
        (ole("EncryptedPackage"), "password"),
        (ole("WordDocument"), "Office 2003"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(body, why):
    with pytest.raises(ToolError, match=why):
        text_of(body)


def test_an_archive_that_unpacks_past_the_limit_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(container, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ToolError, match="unpacks to 3 MB"):
        text_of(rezipped(xlsx(S=[[1]]), SHEET, lambda xml: xml + b" " * 3 * 2**20))


def test_a_sheet_that_spans_billions_of_cells_is_too_large_and_not_damaged():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    with pytest.raises(MemoryError):
        text_of(saved(book))
