"""The `edit_file` tool."""

import re
from typing import Any

from pydantic import Field

from toolcrib.core.errors import ToolError
from toolcrib.core.text import lossless
from toolcrib.features.workspace.files.text import require_text
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, action

MAX_BYTES = 10 * 1024 * 1024


class Edit(Args):
    path: PathText
    old_text: str = Field(min_length=1)
    """Copied exactly from the file, with enough around it to occur once."""
    new_text: str
    replace_all: bool = False


class EditFileTool(FileTool):
    """Replace a piece of text in a file. The rest stays, as do its encoding and line ends."""

    name = "edit_file"
    example = {"path": "hello.txt", "old_text": "world", "new_text": "again"}

    @action("external", destructive=True)
    def edit(self, args: Edit, ctx: Context) -> dict[str, Any]:
        with self._workspaces.changing(ctx, args.path) as entry:
            with entry.open() as file:
                if file.seek(0, 2) > MAX_BYTES:
                    raise _too_large(args)
                mark, encoding = require_text(file)
                text = file.read(MAX_BYTES).decode(*lossless(encoding))
            edited, count = _replace(text, args)
            entry.write(mark + edited.encode(*lossless(encoding)))
        return {"success": True, "replacements": count}


def _replace(text: str, args: Edit) -> tuple[str, int]:
    # Models write \n whatever the file has, so either line end matches the other.
    lines = re.split(r"\r?\n", args.old_text)
    plain, old = text.replace("\r\n", "\n"), "\n".join(lines)
    if not (count := plain.count(old)):
        raise ToolError("NOT_FOUND", f"No match for old_text in {args.path}. {_hint(plain, lines)}")
    first = plain.find(old)
    if not args.replace_all and (second := plain.find(old, first + 1)) != -1:
        one, two = (plain.count("\n", 0, start) + 1 for start in (first, second))
        where = f"lines {one} and {two}" if one < two else f"line {one}"
        raise invalid(
            f"old_text matches {max(count, 2)} places in {args.path}, first on {where}."
            " Add the text around the one that you mean, or set replace_all."
        )
    if len(text) + count * (len(args.new_text) - len(old)) > 2 * MAX_BYTES:
        raise _too_large(args)

    new = args.new_text.replace("\r\n", "\n") if "\n" in text else args.new_text
    if plain == text:
        return text.replace(old, new), count

    def replacement(match: re.Match[str]) -> str:
        """With the line end of the line where it starts. The last line may have none."""
        end = text.find("\n", min(match.start(), last))
        return new.replace("\n", "\r\n") if text[end - 1 : end] == "\r" else new

    last = text.rfind("\n")
    return re.subn(r"\r?\n".join(map(re.escape, lines)), replacement, text)


def _hint(text: str, wanted: list[str]) -> str:
    """Most misses are in the white space: show where the text's first line really stands."""
    first = "".join(next((line for line in wanted if line.strip()), "").split())
    for number, line in enumerate(text.split("\n"), 1):
        if first and first in "".join(line.split()):
            return f"Line {number} is close: {line[:200]!r}. Read from there, and copy it exactly."
    return "Read the file again, and copy the text exactly."


def _too_large(args: Edit) -> ToolError:
    return invalid(f"{args.path} is, or would be, too large to edit (10 MB). Use sed in bash.")
