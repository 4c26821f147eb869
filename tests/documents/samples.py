"""Small documents and images, made by the libraries that users' scripts make them with."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
from PIL import Image


def saved(document, *options, **named):
    document.save(buffer := BytesIO(), *options, **named)
    return buffer.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book)


def picture(size=(40, 20), format="PNG", mode="RGB", colour="red", **options):
    return saved(Image.new(mode, size, colour), format, **options)


def rezipped(data, name, change):
    """The archive, with `change(bytes)` applied to one member."""
    with ZipFile(BytesIO(data)) as old, ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return buffer.getvalue()
