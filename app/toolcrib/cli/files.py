"""Commands that write a home's own files."""

from toolcrib.cli.options import HomeOption
from toolcrib.core.home import Home
from toolcrib.features.directives.sections import Directives


def init(folder: HomeOption = None) -> None:
    """Write the starter files. Nothing that exists is overwritten."""
    home = Home.find(folder)
    written = home.write_starters()
    for name in written:
        print(f"wrote {home.root / name}")
    if not written:
        print(f"{home.root} has every starter file already.")


def manifest(folder: HomeOption = None) -> None:
    """Write directives/manifest.json from the live files, keeping hand-set fields."""
    home = Home.find(folder)
    print(
        f"wrote {home.directives / 'manifest.json'}: {Directives(home).write_manifest()} directives"
    )
