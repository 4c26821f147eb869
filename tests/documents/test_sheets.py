import struct
from datetime import date, datetime, time
from io import BytesIO

import openpyxl
import pytest
import xlsxwriter
import xlwt

from tests.documents.samples import picture, rezipped, saved, xlsx
from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Selection
from toolcrib.documents.formats import read
from toolcrib.documents.office.package import zipped

SHEET = "xl/worksheets/sheet1.xml"


def text_of(body, **selection):
    return read("/a", "", body, Selection(**selection)).text


def rows_of(body, **selection):
    lines = text_of(body, **selection).split("\n")
    return [line[2:-2].split(" | ") for line in lines if line[:1] == "|" and "---" not in line]


@pytest.fixture
def book():
    """A workbook of XlsxWriter, with one sheet. `book.done()` gives its bytes."""
    book = xlsxwriter.Workbook(buffer := BytesIO(), {"in_memory": True})
    book.sheet, book.done = book.add_worksheet("S"), lambda: book.close() or buffer.getvalue()
    return book


def test_every_sheet_is_a_table_with_its_addresses_dates_and_exact_numbers():
    sales = [
        ["Sales"],
        [],
        [None, None, date(2026, 1, 2), 1234567890123, "a|b\nc"],
        [None, None, datetime(2026, 1, 2, 9, 30), 0.1 + 0.2, True],
        [None, None, time(9, 30), 0, "007"],
    ]
    book = openpyxl.load_workbook(BytesIO(xlsx(Sales=sales, Rates=[[1e-7]], Spare=[])))
    book["Rates"].sheet_state = "hidden"
    assert text_of(saved(book)).split("\n") == [
        "## Sales",
        "",
        "|  | A | C | D | E |",
        "| --- | --- | --- | --- | --- |",
        "| 1 | Sales |  |  |  |",
        "| 3 |  | 2026-01-02 | 1234567890123 | a\\|b c |",
        "| 4 |  | 2026-01-02 09:30:00 | 0.3 | TRUE |",
        "| 5 |  | 09:30:00 | 0 | 007 |",
        *["", "## Rates (hidden)", "", "|  | A |", "| --- | --- |", "| 1 | 1e-07 |"],
        *["", "## Spare", "", "(empty)"],
    ]


def test_a_number_has_its_format_and_loses_no_digit(book):
    cases = [
        (0.075, "0.0%", "7.5%"),
        (40, '"€"#,##0.00', "€40.00"),
        (-1234.5, "[$£-809]#,##0.00;([$£-809]#,##0.00)", "(£1,234.50)"),
        (2134, "00000", "02134"),
        (3.5, '0.0" kg"', "3.5 kg"),
        (12, "0.0°C", "12.0°C"),
        (4, "#,##0.00 zł", "4.00 zł"),
        (40, "#,##0.00 CHF", "40.00 CHF"),
        (3, "0.0 mm", "3.0 mm"),
        (46023, "yyyy-mm-dd 00:00", "2026-01-01"),
        (1234.5, 7, "$1,234.50"),
        (-0.0625, "[h]:mm", "-1:30:00"),
        (0.07512, "0%", "8% (exactly 0.07512)"),
        (1_500_000, "#,##0,", "1,500 (exactly 1500000)"),
        (-5, "0;[Red]0", "5 (exactly -5)"),
        (7, ";;;", "(exactly 7)"),
        (46023.75, "mmm yy", "2026-01-01 18:00:00"),
        (83.4 / 86400, "mm:ss.0", "00:01:23.4"),
    ]
    for row, (value, code, _) in enumerate(cases):
        book.sheet.write(row, 0, value, book.add_format({"num_format": code}))
    assert [text for _, text in rows_of(book.done())[1:]] == [text for *_, text in cases]


def test_a_formula_gives_its_last_value_or_else_itself_and_an_error_shows(book):
    fresh = xlsx(S=[[2, "=A1*21", "#DIV/0!"]])
    assert rows_of(fresh)[1] == ["1", "2", "=A1*21", "#DIV/0!"]
    book.sheet.write_row(0, 0, [0, "=SUM(B2:B3)"])
    book.sheet.write_formula("C1", "=6*7", None, 42)
    book.sheet.write_array_formula("D1:E1", "{=A5:B5*2}")
    assert rows_of(book.done())[1] == ["1", "0", "=SUM(B2:B3)", "42", "{=A5:B5*2}", "{=A5:B5*2}"]


def test_a_symbol_font_gives_what_it_draws(book):
    ticks, greek = (book.add_format({"font_name": name}) for name in ("Wingdings", "Symbol"))
    book.sheet.write_row(0, 0, ["ü", "û", "=B1"], ticks)
    book.sheet.write_rich_string("D1", "5 ", greek, "m", "g")
    assert rows_of(book.done())[1] == ["1", "✓", "✗", "=B1", "5 μg"]


def test_a_shared_formula_is_given_for_each_cell():
    def shared(xml):
        first = (
            b'<f t="shared" si="0" ref="A1:A2">B1*$B$1&amp;"B1"&amp;LOG10(B$1)+T[Q1]+SUM(5:$6)</f>'
        )
        return xml.replace(b"<f>1</f>", first).replace(b"<f>2</f>", b'<f t="shared" si="0"/>')

    body = rezipped(xlsx(S=[["=1"], ["=2"]]), SHEET, shared)
    assert rows_of(body, range="2:2")[1:] == [["2", '=B2*$B$1&"B1"&LOG10(B$1)+T[Q1]+SUM(6:$6)']]


def test_what_is_merged_struck_or_hidden_is_marked(book):
    sheet, struck = book.sheet, book.add_format({"font_strikeout": True})
    sheet.merge_range("A1:A2", "Ann")
    sheet.write_column("B1", [1, 2])
    sheet.write("B3", 90, struck)
    sheet.write_rich_string("B4", struck, "9", " 7")
    sheet.set_row(1, options={"hidden": True})
    sheet.set_column("B:B", options={"hidden": True})
    assert rows_of(book.done()) == [
        ["", "A", "B (hidden)"],
        ["1", "Ann", "1"],
        ["2 (hidden)", "Ann (merged)", "2"],
        ["3", "", "~~90~~"],
        ["4", "", "~~9~~ 7"],
    ]


def test_comments_links_and_drawings_are_read(book):
    sheet = book.sheet
    sheet.write("A1", 12)
    sheet.write_comment("A1", "Excludes VAT")
    sheet.write_url("B1", "https://a.example/", string="Terms")
    sheet.insert_textbox("C3", "Draft")
    sheet.insert_image("C9", "a.png", {"image_data": BytesIO(picture()), "description": "Logo"})
    text = text_of(book.done())
    assert "| 1 | 12 [Comment: Excludes VAT] | [Terms](https://a.example/) |" in text
    assert "[Text box: Draft]" in text and "[Image: Logo]" in text


def test_print_headers_and_a_link_over_a_range_are_read(book):
    book.sheet.write_url("A1", "https://a.example/", string="a")
    book.sheet.write_row("B1", ["b", None, "d"])
    book.sheet.set_header('&L&"Arial,Bold"&12&KFF0000Draft&RR&&D')
    book.sheet.set_footer("&CPage &P")
    body = rezipped(book.done(), SHEET, lambda xml: xml.replace(b'k ref="A1"', b'k ref="A1:C9"'))
    assert rows_of(body)[1:] == [["1", "[a](https://a.example/)", "[b](https://a.example/)", "d"]]
    assert text_of(body).endswith("[Header] Draft R&D\n\n[Footer] Page [Page]")


def test_a_workbook_is_read_by_sheet_and_range():
    body = xlsx(One=[[1]], Two=[[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert rows_of(body, sheet="two", range="b2:C2") == [["", "B", "C"], ["2", "5", "6"]]
    assert rows_of(body, range="Two!$C:$C") == [["", "C"], ["1", "3"], ["2", "6"], ["3", "9"]]
    assert rows_of(body, sheet="Two", range="B2:A2") == [["", "A", "B"], ["2", "4", "5"]]
    for wrong, why in [({"sheet": "Six"}, "are One, Two"), ({"range": "first"}, "as in B2:D9")]:
        with pytest.raises(ToolError, match=why):
            text_of(body, **wrong)
    with pytest.raises(ToolError, match="Only a workbook"):
        text_of(b"a,b", sheet="One")


def test_two_cells_that_lie_far_apart_cost_nothing():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    assert rows_of(saved(book)) == [["", "A", "XFD"], ["1", "1", ""], ["1048576", "", "1"]]


def test_an_ods_has_its_errors_formats_comments_and_marks():
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = f"""<office:document-content {names}><office:body><office:spreadsheet>
    <table:table table:name="S">
    <table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>
    <table:table-row><table:table-cell table:number-columns-repeated="2"/>
    <table:table-cell office:value="1.234" table:number-rows-spanned="2">
    <text:p>€1.23</text:p></table:table-cell></table:table-row>
    <table:table-row table:visibility="collapse">
    <table:table-cell office:string-value=""><text:p>#DIV/0!</text:p></table:table-cell>
    <table:table-cell><office:annotation><text:p>Why?</text:p></office:annotation>
    <text:p>a<text:s/>b</text:p></table:table-cell></table:table-row>
    </table:table></office:spreadsheet></office:body></office:document-content>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    assert rows_of(zipped({"mimetype": kind, "content.xml": content}))[1:] == [
        ["3", "", "", "€1.23 (exactly 1.234)"],
        ["4 (hidden)", "#DIV/0!", "a b [Comment: Why?]", "€1.23 (exactly 1.234) (merged)"],
    ]


def record(kind, *fields):
    data = b"".join(
        struct.pack("<I", len(f)) + f.encode("utf-16-le") if isinstance(f, str) else f
        for f in fields
    )
    return (
        bytes([kind] if kind < 128 else [kind % 128 + 128, kind >> 7]) + bytes([len(data)]) + data
    )


def links(**targets):
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    each = (f'<Relationship Id="{k}" Target="{t}" Type="{kinds}/{k}"/>' for k, t in targets.items())
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'


def test_an_xlsb_has_its_errors_formats_comments_and_marks():
    pack = struct.pack
    cells = [
        record(0, pack("<IIHBB", 0, 0, 300, 0, 16)),  # a hidden row
        record(5, pack("<IId", 0, 1, 0.075)),
        record(0, pack("<IIHBB", 2, 0, 300, 0, 0)),
        record(2, pack("<IIi", 0, 0, -250 << 2 | 3)),  # in hundredths
        record(14, pack("<IB", 0, 7)),  # an error in the next column
        record(494, pack("<4I", 2, 2, 0, 0), "", "S!A1"),
        record(479, bytes(2), "", "&CDraft", *[pack("<i", -1)] * 4),
    ]
    fonts = record(43, bytes(4)) + record(43, pack("<2H", 0, 8))
    styles = record(617) + record(47, bytes(6)) + record(47, pack("<3H", 0, 10, 1))
    parts = {
        "_rels/.rels": links(officeDocument="xl/workbook.bin"),
        "xl/workbook.bin": record(131) + record(156, bytes(8), "worksheet", "S"),
        "xl/_rels/workbook.bin.rels": links(worksheet="sheet.bin", styles="styles.bin"),
        "xl/styles.bin": fonts + styles,
        "xl/sheet.bin": b"".join(cells),
        "xl/_rels/sheet.bin.rels": links(comments="notes.bin"),
        "xl/notes.bin": record(635, pack("<5I", 0, 2, 2, 1, 1)) + record(637, b"\0", "Why?"),
    }
    assert text_of(zipped(parts)).endswith("[Footer] Draft")
    assert rows_of(zipped(parts))[1:] == [
        ["1 (hidden)", "~~7.50%~~", ""],
        ["3", "[-2.5](S!A1)", "#DIV/0! [Comment: Why?]"],
    ]


def test_an_xls_has_its_formats_and_marks():
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    sheet.write_merge(0, 1, 0, 0, "North")
    sheet.write(0, 1, 4, xlwt.easyxf("font: struck_out on", '"£"0.00'))
    sheet.write(1, 1, 0.075, xlwt.easyxf("", "0.0%"))
    sheet.row(1).hidden = sheet.col(1).hidden = True
    sheet.write(2, 1, xlwt.Formula("B1*2"))
    assert "never calculated, or give no text: B3]" in text_of(saved(book))
    assert rows_of(saved(book)) == [
        ["", "A", "B (hidden)"],
        ["1", "North", "~~£4.00~~"],
        ["2 (hidden)", "North (merged)", "7.5%"],
    ]


def test_what_an_ods_strikes_or_raises_is_marked():
    content = """<document-content xmlns="a" xmlns:a="a"><automatic-styles>
    <style a:name="old"><text-properties a:text-line-through-style="solid"/></style>
    <style a:name="heir" a:parent-style-name="old"/>
    <style a:name="up"><text-properties a:text-position="super 58%"/></style>
    </automatic-styles><body><spreadsheet><table a:name="S">
    <table-column a:default-cell-style-name="heir"/><table-row>
    <table-cell><p>5</p></table-cell><table-cell a:style-name="old"><p>6</p></table-cell>
    <table-cell><p><span a:style-name="old">9</span> 10<span a:style-name="up">3</span></p>
    </table-cell></table-row></table></spreadsheet></body></document-content>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    body = zipped({"mimetype": kind, "content.xml": content})
    assert rows_of(body)[1] == ["1", "~~5~~", "~~6~~", "~~9~~ 10^3"]


def test_an_ods_has_the_headers_that_it_prints():
    content = """<document-content xmlns="a" xmlns:a="a"><automatic-styles>
    <style a:name="t" a:master-page-name="Own"/></automatic-styles><body><spreadsheet>
    <table a:name="S" a:style-name="t"/></spreadsheet></body></document-content>"""
    styles = """<document-styles xmlns="a" xmlns:a="a"><master-styles><master-page a:name="Own">
    <header><p>R&amp;D <sheet-name>???</sheet-name></p></header>
    <footer a:display="false"><p>Off</p></footer></master-page></master-styles></document-styles>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    body = zipped({"mimetype": kind, "content.xml": content, "styles.xml": styles})
    assert text_of(body) == "## S\n\n[Header] R&D [Sheet]"


def test_a_link_by_formula_a_picture_in_a_cell_and_a_column_of_no_width_show(book):
    book.sheet.write_formula("A1", '=HYPERLINK("https://a.example/","Terms")', None, "Terms")
    book.sheet.embed_image("B1", "a.png", {"image_data": BytesIO(picture())})
    book.sheet.set_column("B:B", 0)
    assert rows_of(book.done()) == [
        ["", "A", "B (hidden)"],
        ["1", "[Terms](https://a.example/)", "[Image, or other rich value]"],
    ]
