from toolcrib.toolkit.tool import Args, Tool, action


class Echo(Args):
    message: str


class EchoTool(Tool):
    """Returns the message unchanged. Use it only to test that tools work."""

    name = "echo"
    example = {"message": "hello"}

    @action("read")
    async def echo(self, args: Echo) -> str:
        return args.message
