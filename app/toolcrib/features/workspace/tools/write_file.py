"""The `write_file` tool."""

from toolcrib.core.text import encoding_of
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, action


class Write(Args):
    path: PathText
    content: str
    append: bool = False


class WriteFileTool(FileTool):
    """Create or replace a text file, and any folders above it. To change a part, use edit_file."""

    name = "write_file"
    example = {"path": "hello.txt", "content": "hello world\n"}

    @action("external", destructive=True)
    def write(self, args: Write, ctx: Context) -> dict[str, bool]:
        if args.path.endswith("/"):
            raise invalid(f"{args.path} names a folder. Add the file's name.")
        with self._workspaces.changing(ctx, args.path, create=True) as entry:
            try:
                with entry.open() as file:
                    mark, encoding = encoding_of(file)
            except FileNotFoundError:
                mark, encoding = b"", "utf-8"
            data = args.content.encode(encoding, "replace")
            if args.append:
                with entry.open("ab") as file:
                    file.write(data)
            else:
                entry.write(mark + data.removeprefix(mark))
        return {"success": True}
