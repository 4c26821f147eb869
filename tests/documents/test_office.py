from datetime import date
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI

from tests.documents.samples import picture, rezipped, saved, xlsx
from toolcrib.core.errors import ToolError
from toolcrib.documents.formats import read
from toolcrib.documents.office import container

SHEET = "xl/worksheets/sheet1.xml"
EMPTY_DOCX = saved(docx.Document())


def text_of(body):
    return read("/a", "text/plain", body).text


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
        "# Terms\n\nPay 10^3 [Comment: Too much?]\n\n- milk\n\n| a | b |\n| --- | --- |\n| c | d |"
    )
    assert text.endswith("|\n\n[Header] Ref 77")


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


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def p(*content):
    return f"<w:p>{''.join(content)}</w:p>"


def box(checked, glyph):
    state = f'<w14:checkbox><w14:checked w14:val="{checked}"/></w14:checkbox>'
    return f"<w:sdt><w:sdtPr>{state}</w:sdtPr><w:sdtContent>{run(glyph)}</w:sdtContent></w:sdt>"


def form_field(data):
    begin = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
    return f'<w:r>{begin}</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


def clause(content, mark=""):
    return p(f'<w:pPr><w:pStyle w:val="ListNumber"/><w:rPr>{mark}</w:rPr></w:pPr>', content)


def cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{p(run(text))}</w:tc>"


def row(*cells, properties=""):
    return f"<w:tr><w:trPr>{properties}</w:trPr>{''.join(cells)}</w:tr>"


def table(*rows):
    return f"<w:tbl>{row(cell('A'), cell('B'))}{''.join(rows)}</w:tbl>"


HEAD = "| A | B |\n| --- | --- |\n"
RAISED = '<w:vertAlign w:val="superscript"/>'
SIZES = '<w:listEntry w:val="Small"/><w:listEntry w:val="Large"/>'
WORD_SHOWS = {
    "tick boxes": (p(box(1, "☒"), run("Vegan "), box(0, "☐"), run("Halal")), "[x] Vegan [ ] Halal"),
    "older tick boxes": (
        p(
            form_field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>') + run("Yes "),
            form_field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'),
            run("No"),
        ),
        "[x] Yes [ ] No",
    ),
    "a drop-down": (p(form_field(f'<w:ddList><w:result w:val="1"/>{SIZES}</w:ddList>')), "Large"),
    "a field": (p(f'<w:fldSimple w:instr="REF a">{run("clause 4")}</w:fldSimple>'), "clause 4"),
    "ruby": (
        p(
            f"<w:r><w:ruby><w:rt>{run('とう')}</w:rt><w:rubyBase>{run('東')}</w:rubyBase></w:ruby></w:r>"
        ),
        "東(とう)",
    ),
    "ruby as a field": (
        p(
            '<w:r><w:fldChar w:fldCharType="begin"/></w:r>',
            r"<w:r><w:instrText>EQ \* jc2 \o\ad(\s\up 9(</w:instrText></w:r>",
            "<w:r><w:instrText>やまだ),山田)</w:instrText></w:r>",
            '<w:r><w:fldChar w:fldCharType="end"/></w:r>' + run("様"),
        ),
        "山田(やまだ)様",
    ),
    "a direction": (p(f'<w:dir w:val="rtl">{run("abc")}</w:dir>'), "abc"),
    "special characters": (
        p(
            '<w:r><w:t>12</w:t><w:cr/><w:sym w:font="Symbol" w:char="F0B3"/><w:t>3</w:t>'
            '<w:noBreakHyphen/><w:t>4</w:t><w:sym w:font="Other" w:char="F021"/></w:r>'
        ),
        "12\n≥3-4[Symbol]",
    ),
    "symbol fonts": (
        p(
            run("\uf0fe!", '<w:rFonts w:ascii="Wingdings"/>'),
            run(" 5 m", '<w:rFonts w:ascii="Symbol"/>') + run("g ", '<w:rFonts w:ascii="Arial"/>'),
            '<w:r><w:sym w:font="Wingdings 2" w:char="F0A3"/></w:r>',
        ),
        "☑[Symbol] 5 μg ☐",
    ),
    "WordArt": (
        p('<w:r><w:pict><textpath xmlns="urn:vml" string="DRAFT"/></w:pict></w:r>'),
        "[Drawing: DRAFT]",
    ),
    "a deleted clause": (
        clause(run("Scope"))
        + clause("<w:del><w:r><w:delText>Penalty</w:delText></w:r></w:del>", "<w:del/>")
        + clause(run("Payment")),
        "1. Scope\n\n2. Payment",
    ),
    "a moved clause": (
        clause(f"<w:moveFrom>{run('Notice')}</w:moveFrom>", "<w:moveFrom/>")
        + "<w:moveFromRangeEnd/>"
        + clause(run("Scope"))
        + clause(f"<w:moveTo>{run('Notice')}</w:moveTo>", "<w:moveTo/>"),
        "1. Scope\n\n2. Notice",
    ),
    "joined clauses": (clause(run("Pay "), "<w:del/>") + clause(run("now")), "1. Pay now"),
    "struck text": (p(run("700", "<w:dstrike/>"), run(" 600")), "~~700~~ 600"),
    "hidden text": (p(run("a "), run("b", "<w:vanish/>")), "a [Hidden: b]"),
    "hidden raised text": (p(run("a"), run("2", RAISED + "<w:vanish/>")), "a[Hidden: 2]"),
    "a power in two runs": (p(run("2"), run("1", RAISED), run("0", RAISED), run("5")), "2^10 5"),
    "a late row": (
        table(row(cell("1"), properties='<w:gridBefore w:val="1"/>')),
        HEAD + "|  | 1 |",
    ),
    "merged cells": (
        table(
            row(cell("1"), cell("Ann", '<w:vMerge w:val="restart"/>')),
            row(cell("2"), cell("", "<w:vMerge/>")),
        ),
        HEAD + "| 1 | Ann |\n| 2 | Ann (merged) |",
    ),
    "a deleted row, and one in a control": (
        table(
            row(cell("1"), cell("2"), properties="<w:del/>"),
            f"<w:sdt><w:sdtContent>{row(cell('3'), cell('4'))}</w:sdtContent></w:sdt>",
        ),
        HEAD + "| 3 | 4 |",
    ),
    "what cannot be read": (
        p("<w:r><w:pict/></w:r>") + "<w:altChunk/>",
        "[Drawing]\n\n[Embedded document]",
    ),
}


@pytest.mark.parametrize(("xml", "text"), WORD_SHOWS.values(), ids=WORD_SHOWS)
def test_a_word_file_says_what_word_shows(xml, text):
    def filled(part):
        return part.replace(b"<w:body>", f"<w:body>{xml}".encode())

    assert text_of(rezipped(EMPTY_DOCX, "word/document.xml", filled)) == text


def one_slide():
    deck = pptx.Presentation()
    return deck, deck.slides.add_slide(deck.slide_layouts[6])


def test_a_slide_marks_what_is_raised_struck_linked_or_hidden():
    deck, slide = one_slide()
    slide.element.set("show", "0")
    line = slide.shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs[0]
    styles = {"10": {}, "6": {"baseline": "30000"}, " £90": {"strike": "sngStrike"}, " here": {}}
    for text, style in styles.items():
        (last := line.add_run()).text = text
        line.runs[-1].font.bold = True
        slide.element.xpath("//a:rPr")[-1].attrib.update(style)
    last.hyperlink.address = "https://a.example/"
    slide.shapes.add_shape(1, 0, 0, 9, 9)
    assert text_of(saved(deck)).split("\n\n") == [
        "## Slide 1 (hidden)",
        "10^6 ~~£90~~ [here](https://a.example/)",
        "[Drawing: 1 without text]",
    ]


def test_a_diagram_gives_its_words_in_their_order_and_ranks():
    deck, slide = one_slide()
    points = (f'<pt modelId="{n}"><t><p><t>{n}</t></p></t></pt>' for n in ("Do", "Ask", "Plan"))
    links = [("doc", "Do", 1), ("doc", "Plan", 0), ("Plan", "Ask", 0)]
    links = ('<cxn srcId="{}" destId="{}" srcOrd="{}"/>'.format(*link) for link in links)
    data = f'<dataModel><pt modelId="doc"/>{"".join([*points, *links])}</dataModel>'.encode()
    part = Part(PackURI("/ppt/diagrams/data1.xml"), "application/xml", deck.part.package, data)
    link = slide.part.relate_to(part, "urn:kinds/diagramData")
    frame = f'<p:graphicFrame xmlns:p="{slide.element.nsmap["p"]}" {nsdecls("r")}>'
    slide.shapes.element.append(parse_xml(f'{frame}<relIds r:dm="{link}"/></p:graphicFrame>'))
    assert text_of(saved(deck)) == "## Slide 1\n\n[Diagram: Plan (Ask); Do]"


def test_a_file_with_nothing_in_it_is_empty_and_not_damaged():
    assert text_of(saved(pptx.Presentation())) == text_of(EMPTY_DOCX) == ""


def test_a_slide_show_with_an_equation_is_read():
    deck, slide = one_slide()
    slide.shapes.add_textbox(0, 0, 9, 9).text = "Area "
    choice = (
        '<mc:AlternateContent xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
        ' xmlns:a14="http://schemas.microsoft.com/office/drawing/2010/main">'
        '<mc:Choice Requires="a14"><p:sp>'
    )
    equation = f"</a:r><a14:m><m:oMath {nsdecls('m')}><m:r><m:t>x</m:t></m:r></m:oMath></a14:m>"

    def wrapped(xml):
        xml = xml.replace(b"<p:sp>", choice.encode()).replace(b"</a:r>", equation.encode())
        return xml.replace(b"</p:sp>", b"</p:sp></mc:Choice></mc:AlternateContent>")

    def as_show(xml):
        return xml.replace(b"presentation.main", b"slideshow.main")

    body = rezipped(saved(deck), "ppt/slides/slide1.xml", wrapped)
    assert text_of(rezipped(body, "[Content_Types].xml", as_show)) == "## Slide 1\n\nArea $x$"


def test_a_chart_has_both_coordinates_its_dates_and_its_gaps():
    deck, slide = one_slide()
    points, months = XyChartData(), CategoryChartData(number_format="0%")
    series = points.add_series("Load")
    series.add_data_point(15, 61)
    series.add_data_point(25, 72)
    months.categories = [date(2026, 1, 1), date(2026, 2, 1)]
    months.add_series("Share", [None, 0.25])
    slide.shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 0, 9, 9, points)
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 9, 9, 9, months)
    text = text_of(saved(deck))
    assert "| 15 | 61 |\n| 25 | 72 |" in text
    assert text.endswith("| --- |\n| 2026-02-01 | 25% |")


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
        "[Chart]\n|  | Sales |\n| --- | --- |\n| Q1 | 0 |\n| Q2 | 2.5 |",
        "[Image: image.png]",
        "> Notes: Speak up",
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
        (rezipped(EMPTY_DOCX, "word/document.xml", lambda x: x[:99]), "damaged"),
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


def test_word_text_is_hidden_by_an_inherited_style_or_raised_by_hand():
    document = docx.Document()
    document.styles.add_style("Secret", 2).font.hidden = True
    document.styles.add_style("Heir", 2).base_style = document.styles["Secret"]
    hidden = document.add_paragraph(style="List Number")
    hidden.add_run("Draft", "Heir")
    hidden.paragraph_format.element.pPr.append(
        parse_xml(f"<w:rPr {nsdecls('w')}><w:vanish/></w:rPr>")
    )
    power = document.add_paragraph("10", "List Number").add_run("3")
    power.font.size = docx.shared.Pt(7)
    power.element.rPr.append(parse_xml(f'<w:position {nsdecls("w")} w:val="8"/>'))
    assert text_of(saved(document)) == "[Hidden: Draft]\n\n1. 10^3"


def test_a_slide_has_a_shapes_link_and_marks_a_hidden_group():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    button = shapes.add_textbox(0, 0, 9, 9)
    button.text, button.click_action.hyperlink.address = "Buy", "https://a.example/"
    group = shapes.add_group_shape()
    group.shapes.add_textbox(0, 99, 9, 9).text = "Draft"
    group.element.nvGrpSpPr.cNvPr.set("hidden", "1")
    assert text_of(saved(deck)).endswith("Buy\n\n[Link: https://a.example/]\n\n[Hidden: Draft]")


def test_a_slides_symbol_fonts_give_what_they_draw():
    deck = pptx.Presentation()
    line = deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text_frame.paragraphs[0]
    runs = [("\uf0fc", "sym", "Wingdings"), (" 5 ", "sym", "Wingdings"), ("m", "latin", "Symbol")]
    for text, kind, font in runs:
        (each := line.add_run()).text = text
        each.font._element.append(parse_xml(f'<a:{kind} {nsdecls("a")} typeface="{font}"/>'))
    assert text_of(saved(deck)).endswith("✓ 5 μ")
