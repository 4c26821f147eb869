from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Args, action


class Echo(Args):
    message: str


class EchoTool(BuiltinTool):
    """Returns the message unchanged. Use it only to test that tools work."""

    name = "echo"
    example = {"message": "hello"}

    @action("read")
    async def echo(self, args: Echo) -> str:
        return args.message
