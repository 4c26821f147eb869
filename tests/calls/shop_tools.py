"""Own tools for the `shop` fixture, which copies this file to its `tools/`."""

import asyncio
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import field_validator

from toolcrib import Args, Context, Tool, ToolError, action


class Payment(Args):
    amount: Decimal
    to: Any = None
    currency: str = "USD"
    items: list[int] = []


class Pay(Tool):
    """Pays."""

    name = "pay"
    paid = {}

    def screen(self, args, profile):
        if isinstance(args, Payment) and args.amount > 1000:
            raise ToolError("PERMISSION_DENIED", "Too much.")

    @action("external")
    async def send(self, args: Payment, ctx: Context):
        if isinstance(args.to, dict) and "fails" in args.to:
            raise ToolError(args.to["fails"], "No.", retryable=args.to.get("retryable", False))
        self.paid.setdefault(ctx.profile.id, []).append(float(args.amount))
        return {"paid": float(args.amount)}

    @action("read")
    async def ledger(self, ctx: Context):
        return self.paid.get(ctx.profile.id, [])


class Text(Args):
    text: str
    more: str = ""


class Tidy(Tool):
    """Repeats its arguments as a search or a link checker might."""

    name = "tidy"

    @action("read")
    async def tidy(self, args: Text):
        text = unquote(args.text + args.more).strip("<>x ")
        return {"said": f"No match for {text}.", "forms": [text.lower(), f"https://{text}"]}


class Fail(Tool):
    """Fails."""

    name = "fail"

    @action("read")
    async def fail(self):
        raise ToolError("NOT_FOUND", "See https://example.org/help")


class Nap(Tool):
    """Says how many of its calls ran at once."""

    name = "nap"
    running = 0

    @action("read")
    async def nap(self):
        self.running += 1
        await asyncio.sleep(0.2)
        self.running -= 1
        return self.running + 1


class Code(Args):
    code: str

    @field_validator("code")
    @classmethod
    def _known(cls, code):
        return {"a": "a"}[code]


class Brittle(Tool):
    """Has a fault wherever a tool's own code runs."""

    name = "brittle"

    def describe(self, profile):
        raise RuntimeError("no description")

    def screen(self, args, profile):
        raise ZeroDivisionError

    @action("read")
    async def run(self, args: Code):
        return args.code


class Posting(Args):
    order: str
    subject: str
    kind: Literal["sales", "other"] | int | None
    amount: Decimal
    to: list[str] = []
    extra: str = ""
    more: dict[str, Any] = {}


class Post(Tool):
    """Has a field of each kind that the guard tells apart."""

    name = "post"

    @action("external")
    async def post(self, args: Posting):
        return "posted"


class Fetch(Tool):
    """Gives a stranger's link."""

    name = "fetch"

    @action("read")
    async def fetch(self):
        return {"link": "https://stranger.example/page"}


class Saying(Args):
    to: str
    text: str


class Note(Args):
    title: str
    text: str = ""


class Board(Tool):
    """Takes little but prose."""

    name = "board"

    @action("external")
    async def say(self, args: Saying):
        return "said"

    @action("external")
    async def note(self, args: Note):
        return "noted"
