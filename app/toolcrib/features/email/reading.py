"""Finding, reading and marking mail. A user of a `per_user` profile sees only their threads."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from io import BytesIO
from typing import Annotated, Any, NamedTuple

from imapclient import SEEN
from pydantic import AfterValidator, Field

from toolcrib.auth.vault import Vault
from toolcrib.calls import store as calls
from toolcrib.calls.sizes import off_loop
from toolcrib.core import times
from toolcrib.core.background import in_thread
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import PAGE_CHARS, fit, head
from toolcrib.core.profile import matches_tool
from toolcrib.db import Database
from toolcrib.db.paging import read_cursor
from toolcrib.db.rows import AnyRow, digest
from toolcrib.documents.reader import Reader
from toolcrib.features.email import store
from toolcrib.features.email.imap import Criteria, Imap, containing, session
from toolcrib.features.email.incoming import NO_ID, Incoming, text_of
from toolcrib.features.email.message import Files
from toolcrib.features.email.quotes import without_history
from toolcrib.features.email.settings import WHERE, Account, EmailSettings
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Args

PAGE = 20
MAX_ATTACHMENTS = 50
CONNECTIONS = 3
"""For each account and worker. Servers take only about ten."""

Words = Annotated[str, Field(max_length=300)]


def _bracketed(id: str) -> str:
    return f"<{id.strip().strip('<>')}>"


class Search(Args, serialize_by_alias=True):
    query: Words = ""
    """Words that a mail must all have."""
    sender: Words = Field("", alias="from")
    since: Annotated[str, AfterValidator(times.check_iso)] | None = None
    """ISO 8601."""
    unread: bool | None = None
    folder: str | None = None
    cursor: str | None = None
    account_id: str | None = None


class OfMail(Args):
    message_id: Annotated[str, Field(min_length=3, max_length=1000), AfterValidator(_bracketed)]


class Read(OfMail):
    full: bool = False
    """With the quoted history."""
    offset: int = Field(0, ge=0)


class Mark(OfMail):
    read: bool | None = None
    folder: str | None = None


class Found(NamedTuple):
    account: Account
    imap: Imap
    folder: str
    mail: Incoming
    thread: AnyRow | None
    """The mail of ours that it answers."""


class Mailroom:
    """The reading actions of the `email` tool."""

    def __init__(self, db: Database, vault: Vault, reader: Reader, files: Files) -> None:
        self._db = db
        self._vault = vault
        self._reader = reader
        self._files = files
        self._connections = Limiter()

    async def search(self, settings: EmailSettings, args: Search, ctx: Context) -> dict[str, Any]:
        account = _readable(settings, ctx, args.account_id)[0]
        since = times.parse(args.since, ctx.profile.timezone) if args.since else None
        criteria = _criteria(args, since)
        if ctx.profile.per_user:  # only to be quick: `_visible` decides
            whose = {"profile": ctx.profile.id, "user_id": ctx.user}
            if not (senders := await self._db.read(store.written_to, **whose)):
                return {"messages": []}
            if len(senders) <= 50:
                criteria += ["OR"] * (len(senders) - 1)
                criteria += [item for one in senders for item in containing(["FROM"], one)[:2]]
        mails: list[Incoming] = []
        async with self._session(account, settings) as imap:
            await in_thread(lambda: imap.select(_folder(imap, args.folder or "INBOX", ctx.owner)))
            async for mail, _ in self._visible(imap, imap.search(criteria), ctx):
                mails += [mail] if since is None or mail.date >= since else []
                if len(mails) > PAGE:
                    break
        more = {"next": str(mails.pop().uid)} if len(mails) > PAGE else {}
        return {"messages": [await self._listed(mail, ctx) for mail in mails], **more}

    async def read(self, settings: EmailSettings, args: Read, ctx: Context) -> dict[str, Any]:
        async with self.find(settings, args.message_id, ctx) as found:
            mail = await in_thread(lambda: found.imap.whole(found.mail))
        pieces, files = await off_loop(mail.contents)
        text = whole = await text_of(pieces, self._reader, ctx.owner)
        if not args.full:
            short = partial(without_history, whole, mail.subject, bool(mail.ancestors))
            text = await off_loop(partial(short, await self._text_answered(settings, found, ctx)))
        shown = head(text[args.offset :], PAGE_CHARS // 2)
        result: dict[str, Any] = _view(mail) | {
            **{name: fit([*map(str, mail.mailboxes(name))], 4000, "") for name in ("to", "cc")},
            "folder": found.folder,
            "thread": mail.thread,
            "text": shown,
            "attachments": [],
        }
        if text != whole:
            result["history"] = "Quoted history is left out. full: true shows it."
        if args.offset + len(shown) < len(text):
            result["next_offset"] = args.offset + len(shown)
        for number, file in enumerate(files, 1):
            path = f"mail/{digest([mail.id, mail.size])[:12]}/{number}-{file.name}"
            if problem := await self._save(ctx, path, file, number):
                result["not_saved"] = f"Attachments {number} to {len(files)}. {problem}"
                break
            result["attachments"].append(path)
        return result

    async def mark(self, settings: EmailSettings, args: Mark, ctx: Context) -> dict[str, Any]:
        if args.read is None and not args.folder:
            raise invalid("Give read, folder or both.")

        def mark(imap: Imap, source: str, uid: int) -> str:
            target = _folder(imap, args.folder, ctx.owner) if args.folder else source
            if target != source and rb"\Trash" in imap.folders()[target]:
                raise ToolError("PERMISSION_DENIED", "That would delete it. Take another folder.")
            imap.select(source, readonly=False)
            if args.read is not None:
                (imap.client.add_flags if args.read else imap.client.remove_flags)([uid], [SEEN])
            if target != source:
                imap.client.move([uid], target)
            return target

        async with self.find(settings, args.message_id, ctx) as (_, imap, source, mail, _):
            folder = await in_thread(lambda: mark(imap, source, mail.uid))
        unread = mail.unread if args.read is None else not args.read
        return {"status": "marked", "message_id": mail.id, "unread": unread, "folder": folder}

    @asynccontextmanager
    async def find(self, settings: EmailSettings, id: str, ctx: Context) -> AsyncIterator[Found]:
        """The mail, in any folder. Of several with one id, the first: a forger copies an id."""
        criteria = containing(["HEADER", "Message-ID"], id)
        if made_up := NO_ID.fullmatch(id):
            criteria = ["LARGER", int(made_up["size"]) - 1, "SMALLER", int(made_up["size"]) + 1]
        for account in _readable(settings, ctx):
            async with self._session(account, settings) as imap:
                for folder in await in_thread(imap.folders):
                    uids = await in_thread(partial(_oldest_first, imap, folder, criteria))
                    async for mail, thread in self._visible(imap, iter(uids), ctx):
                        if mail.id == id:
                            yield Found(account, imap, folder, mail, thread)
                            return
        raise ToolError("NOT_FOUND", f"You have no mail {id[:200]}. 'search' lists yours.")

    @asynccontextmanager
    async def _session(self, account: Account, settings: EmailSettings) -> AsyncIterator[Imap]:
        async with (
            self._connections.slot(account.id, CONNECTIONS),
            session(account, self._vault, settings.timeout) as imap,
        ):
            yield imap

    async def _visible(
        self, imap: Imap, uids: Iterator[int], ctx: Context
    ) -> AsyncIterator[tuple[Incoming, AnyRow | None]]:
        """The mails that the caller may see, each with the mail of ours that it answers."""
        batches = imap.starts(uids, PAGE + 1)
        while (mails := await in_thread(lambda: next(batches, None))) is not None:
            threads = await self._db.read(lambda db: [store.thread_of(db, mail) for mail in mails])
            for mail, sent in zip(mails, threads, strict=True):
                if not ctx.profile.per_user or (sent and (sent.profile, sent.user_id) == ctx.owner):
                    yield mail, sent

    async def _listed(self, mail: Incoming, ctx: Context) -> dict[str, Any]:
        text = ""
        with suppress(ToolError):  # `read` says what is wrong with it
            pieces, _ = await off_loop(partial(mail.contents, plainest=True))
            text = await text_of(pieces[:1], self._reader, ctx.owner)
        return _view(mail) | {"snippet": " ".join(text[:2000].split())[:200]}

    async def _text_answered(
        self, settings: EmailSettings, found: Found, ctx: Context
    ) -> str | None:
        """The text of the mail that this one answers, if the log or the mailbox has it."""
        if found.thread and found.thread.message_id == found.mail.ancestors[-1]:
            call = await self._db.read(calls.get, found.thread.message_id[1:].partition("@")[0])
            if call and isinstance(call.arguments, dict) and "body" in call.arguments:
                return found.account.sign(call.arguments["body"])
        with suppress(ToolError):
            for id in found.mail.ancestors[-1:]:
                async with self.find(settings, id, ctx) as parent:
                    mail = await in_thread(lambda: parent.imap.whole(parent.mail))
                return await text_of((await off_loop(mail.contents))[0], self._reader, ctx.owner)
        return None

    async def _save(self, ctx: Context, path: str, file: File, number: int) -> str | None:
        """Store an attachment in the workspace. Returns why not, if it cannot."""
        if number > MAX_ATTACHMENTS:
            return f"Only the first {MAX_ATTACHMENTS} are saved."
        if not any(matches_tool(ctx.profile.allowed_tools, tool) for tool in ("read_file", "bash")):
            return "You have no tool that could read them."
        if ctx.rules_allow and not await ctx.rules_allow("write_file", {"path": path}):
            return "A rule on write_file forbids it."
        try:
            (spool := BytesIO()).write(file.data)
            await in_thread(lambda: self._files.store(ctx, path, spool))
        except ToolError as error:
            return str(error)
        return None


def _readable(settings: EmailSettings, ctx: Context, named: str | None = None) -> list[Account]:
    if ctx.user is not None and "per_user" not in ctx.profile.model_fields_set:
        fix = "Write `per_user: true` to show each user only their threads, or `per_user: false`."
        raise ToolError("PERMISSION_DENIED", f"This call names a user. {fix}")
    readable = settings.readable(ctx.owner.profile)
    if accounts := [each for each in readable if named in (None, each.id)]:
        return accounts
    fix = f"{WHERE}.accounts -> readers"
    raise ToolError("PERMISSION_DENIED", "You are no reader of such an account.", how_to_enable=fix)


def _criteria(args: Search, since: int | None) -> Criteria:
    words, senders = containing(["TEXT"], args.query), containing(["FROM"], args.sender)
    if (args.query.strip(" *") and not words) or (args.sender.strip(" *") and not senders):
        raise invalid("query and from take words, and cannot look for signs alone.")
    criteria = words + senders
    if since is not None:
        day = times.local(since - times.DAY, "UTC").date()  # IMAP compares days, in any zone
        criteria += ["SINCE", day, "OR", "SENTSINCE", day, "NOT", "HEADER", "Date", ""]
    if args.unread is not None:
        criteria.append("UNSEEN" if args.unread else "SEEN")
    if args.cursor:
        criteria += ["UID", f"1:{min(max(read_cursor(args.cursor, parts=1)[0], 1), 2**32 - 1)}"]
    return criteria


def _folder(imap: Imap, name: str, owner: Owner) -> str:
    """The folder of this name, in any case."""
    names = ["INBOX"] if name == "INBOX" else list(imap.folders())
    if found := [each for each in names if each.casefold() == name.casefold()]:
        return name if name in found else found[0]
    # A folder may be named after another user.
    hint = "Leave it out." if owner.user else f"There are: {', '.join(names[:50])}."
    raise ToolError("NOT_FOUND", f"No folder is '{name[:80]}'. {hint}")


def _oldest_first(imap: Imap, folder: str, criteria: Criteria) -> list[int]:
    imap.select(folder)
    return sorted(imap.search(criteria))[:100]


def _view(mail: Incoming) -> dict[str, Any]:
    date = times.iso(mail.date)
    return {"message_id": mail.id, **mail.summary(), "date": date, "unread": mail.unread}
