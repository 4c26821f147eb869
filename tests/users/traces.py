"""Looking for what is left of a user, in the database and in the home's files."""

import io
from contextlib import suppress
from zipfile import ZipFile

from toolcrib.db.tables import metadata


def stored_bytes(path):
    """A file's bytes. Of a SQLite file, all but the gaps in pages, which only a vacuum clears."""
    data = bytearray(path.read_bytes())
    if data.startswith(b"SQLite format 3"):
        size = int.from_bytes(data[16:18])
        for page in range(size, len(data), size):
            if data[page] in (2, 5, 10, 13):  # of a b-tree, whose header says where cells start
                gap = int.from_bytes(data[page + 5 : page + 7])
                data[page : page + gap] = bytes(gap)
    return bytes(data)


def traces(site, *needles):
    """The tables and files that hold one of these texts."""
    with site.database() as db:
        places = {name: repr(db.execute(t.select()).all()) for name, t in metadata.tables.items()}
    for path in site.home.root.rglob("*"):
        with suppress(OSError):
            places[str(path)] = f"{path} {stored_bytes(path) if path.is_file() else ''}"
    return sorted(name for name, text in places.items() if any(each in text for each in needles))


def export(site, user):
    """The archive's files, by name."""
    response = site.http.get("/operator/users/export", params={"user": user})
    assert response.status_code == 200, response.text
    with ZipFile(io.BytesIO(response.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def erase(site, user):
    response = site.http.delete("/operator/users", params={"user": user})
    assert response.status_code == 200, response.text
    return response.json()
