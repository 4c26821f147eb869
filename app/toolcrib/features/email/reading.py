"""Finding, reading and marking mail. A user of a `per_user` profile sees only their threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import SEEK_END, BytesIO
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypeVar

from imapclient import SEEN
from pydantic import AfterValidator, Field

from toolcrib.auth.vault import Vault
from toolcrib.calls import store as calls
from toolcrib.calls.policy import require_separate_users
from toolcrib.calls.sizes import off_loop
from toolcrib.core import times
from toolcrib.core.background import in_thread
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
from toolcrib.features.email.login import Login
from toolcrib.features.email.quotes import split_history
from toolcrib.features.email.settings import TIMEOUT, WHERE, Account, EmailSettings
from toolcrib.features.email.smtp import Files
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Args, action

T = TypeVar("T")

PAGE = 20
MAX_ATTACHMENTS = 50
CONNECTIONS = 3
"""For each account and worker. Servers take only about ten."""


def _bracketed(id: str) -> str:
    return f"<{id.strip().strip('<>')}>"


class Search(Args, serialize_by_alias=True):
    query: str = Field("", max_length=300)
    """Words that a mail must all have."""
    sender: str = Field("", max_length=300, alias="from")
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
    folder: str
    mail: Incoming
    thread: AnyRow | None
    """The mail of ours that it answers."""


class ReadingActions(BuiltinTool[EmailSettings]):
    """The actions of the `email` tool that need only IMAP."""

    def __init__(self, db: Database, vault: Vault, reader: Reader, files: Files) -> None:
        self._db = db
        self._vault = vault
        self._reader = reader
        self._files = files
        self._connections = Limiter()

    @action("read", timeout=TIMEOUT)
    async def search(self, args: Search, ctx: Context) -> dict[str, Any]:
        """List mail, the newest first. Pass 'next' as cursor for more."""
        account = self._readable(ctx, args.account_id)[0]
        since = times.parse(args.since, ctx.profile.timezone) if args.since else None
        criteria = _criteria(args, since)
        if ctx.profile.per_user:  # only to be quick: `_visible` decides
            whose = {"profile": ctx.profile.id, "user_id": ctx.user}
            if not (senders := await self._db.read(store.written_to, **whose)):
                return {"messages": []}
            if len(senders) <= 50:
                criteria += ["OR"] * (len(senders) - 1)
                criteria += [item for one in senders for item in containing(["FROM"], one)[:2]]

        def search(imap: Imap) -> list[Incoming]:
            imap.select(_folder(imap, args.folder or "INBOX", ctx))
            mails = (mail for mail, _ in self._visible(imap, imap.search(criteria), ctx))
            return list(islice((m for m in mails if since is None or m.date >= since), PAGE + 1))

        mails = await self._connected(account, search)
        more = {"next": str(mails.pop().uid)} if len(mails) > PAGE else {}
        listed = [_view(m, account) | {"snippet": await self._snippet(m, ctx)} for m in mails]
        return {"messages": listed, **more}

    @action("read", timeout=TIMEOUT)
    async def read(self, args: Read, ctx: Context) -> dict[str, Any]:
        """Read a mail. Anyone can write one, and forge its sender."""
        mail = (found := await self._find(args.message_id, ctx, whole=True)).mail
        pieces, files = await off_loop(mail.contents)
        if not (whole := await text_of(pieces, self._reader, ctx.owner)):  # an empty HTML version
            pieces, _ = await off_loop(partial(mail.contents, plainest=True))
            whole = await text_of(pieces, self._reader, ctx.owner)
        text = whole
        result = _view(mail, found.account) | {"folder": found.folder, "thread": mail.thread}
        result |= {name: fit([*map(str, mail.mailboxes(name))], 4000, "") for name in ("to", "cc")}
        if not args.full:
            split = partial(split_history, whole, mail.subject, bool(mail.ancestors))
            text, unchecked = await off_loop(partial(split, await self._text_answered(found, ctx)))
            if unchecked:
                result["history"] = f"Quoted below the text. It may hold answers:\n\n{unchecked}"
            elif text != whole:
                result["history"] = "Quoted history is left out. full: true shows it."
        result["text"] = shown = head(text[args.offset : args.offset + PAGE_CHARS], PAGE_CHARS // 2)
        if args.offset + len(shown) < len(text):
            result["next_offset"] = args.offset + len(shown)
        result["attachments"] = saved = list[str]()
        try:
            for number, file in enumerate(files, 1):
                path = f"mail/{digest([mail.id, mail.size])[:12]}/{number}-{file.name}"
                await self._save(ctx, path, file, number)
                saved.append(path)
        except ToolError as error:
            result["not_saved"] = f"Attachments {len(saved) + 1} to {len(files)}. {error}"
        return result

    @action("external", timeout=TIMEOUT)
    async def mark(self, args: Mark, ctx: Context) -> dict[str, Any]:
        """Mark a mail as read or unread, or move it."""
        if args.read is None and not args.folder:
            raise invalid("Give read, folder or both.")
        account, source, mail, _ = await self._find(args.message_id, ctx)

        def mark(imap: Imap) -> str:
            target = _folder(imap, args.folder, ctx) if args.folder else source
            if target != source and rb"\trash" in imap.folders()[target]:
                raise ToolError("PERMISSION_DENIED", "That would delete it. Take another folder.")
            imap.select(source, readonly=False)
            if args.read is not None:
                (imap.client.add_flags if args.read else imap.client.remove_flags)(mail.uid, [SEEN])
            if target != source:
                imap.client.move(mail.uid, target)
            return target

        folder = await self._connected(account, mark)
        unread = mail.unread if args.read is None else not args.read
        return {"status": "marked", "message_id": mail.id, "unread": unread, "folder": folder}

    def login(self, account: Account) -> Login:
        return Login(account, self._vault, self.settings.timeout)

    async def _connected(self, account: Account, work: Callable[[Imap], T]) -> T:
        slot = self._connections.slot(account.id, CONNECTIONS)
        async with slot, session(self.login(account)) as imap:
            return await in_thread(partial(work, imap))

    async def _find(self, id: str, ctx: Context, *, whole: bool = False) -> Found:
        """The mail, in any folder. Of several with one id, the first: a forger copies an id."""
        criteria = containing(["HEADER", "Message-ID"], id)
        if made_up := NO_ID.fullmatch(id):
            criteria = ["LARGER", int(made_up["size"]) - 1, "SMALLER", int(made_up["size"]) + 1]

        def find(account: Account, imap: Imap) -> Found | None:
            for folder in imap.folders():
                imap.select(folder)
                for mail, thread in self._visible(imap, sorted(imap.search(criteria))[:100], ctx):
                    if mail.id == id:
                        return Found(account, folder, imap.whole(mail) if whole else mail, thread)
            return None

        for account in self._readable(ctx):
            if found := await self._connected(account, partial(find, account)):
                return found
        raise ToolError("NOT_FOUND", f"You have no mail {id[:200]}. 'search' lists yours.")

    def _readable(self, ctx: Context, named: str | None = None) -> list[Account]:
        require_separate_users(ctx.profile, ctx.caller, self.name)
        if accounts := [a for a in self.settings.readable(ctx.profile.id) if named in (None, a.id)]:
            return accounts
        message, fix = "You are no reader of such an account.", f"{WHERE}.accounts -> readers"
        raise ToolError("PERMISSION_DENIED", message, how_to_enable=fix)

    def _visible(
        self, imap: Imap, uids: Iterable[int], ctx: Context
    ) -> Iterator[tuple[Incoming, AnyRow | None]]:
        """The mails that the caller may see, each with the mail of ours that it answers."""
        for mail in imap.starts(uids, PAGE + 1):
            sent = None
            if mail.ancestors:
                with self._db.snapshot() as db:
                    sent = store.thread_of(db, mail)
            if not ctx.profile.per_user or (sent and (sent.profile, sent.user_id) == ctx.owner):
                yield mail, sent

    async def _snippet(self, mail: Incoming, ctx: Context) -> str:
        with suppress(ToolError):  # `read` says what is wrong with it
            pieces, _ = await off_loop(partial(mail.contents, plainest=True))
            text = await text_of(pieces[:1], self._reader, ctx.owner)
            return " ".join(text[:2000].split())[:200]
        return ""

    async def _text_answered(self, found: Found, ctx: Context) -> str | None:
        """The text of the mail that this one answers, if the log or the mailbox has it."""
        for id in found.mail.ancestors[-1:]:
            if found.thread and found.thread.message_id == id:
                call = await self._db.read(calls.get, id[1:].partition("@")[0])
                if call and isinstance(call.arguments, dict) and "body" in call.arguments:
                    return found.account.sign(call.arguments["body"])
            with suppress(ToolError):
                parent = (await self._find(id, ctx, whole=True)).mail
                return await text_of((await off_loop(parent.contents))[0], self._reader, ctx.owner)
        return None

    async def _save(self, ctx: Context, path: str, file: File, number: int) -> None:
        """Store an attachment in the workspace. Raises ToolError."""
        if number > MAX_ATTACHMENTS:
            raise ToolError("TOO_LARGE", f"Only the first {MAX_ATTACHMENTS} are saved.")
        if not any(matches_tool(ctx.profile.allowed_tools, tool) for tool in ("read_file", "bash")):
            raise ToolError("PERMISSION_DENIED", "You have no tool that could read them.")
        if ctx.rules_allow and not await ctx.rules_allow("write_file", {"path": path}):
            raise ToolError("PERMISSION_DENIED", "A rule on write_file forbids it.")
        (spool := BytesIO(file.data)).seek(0, SEEK_END)
        await in_thread(lambda: self._files.store(ctx, path, spool))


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


def _folder(imap: Imap, name: str, ctx: Context) -> str:
    """The folder of this name, in any case."""
    names = ["INBOX"] if name == "INBOX" else list(imap.folders())
    if found := [each for each in names if each.casefold() == name.casefold()]:
        return name if name in found else found[0]
    # A folder may be named after another user.
    hint = "Leave it out." if ctx.owner.user else f"There are: {', '.join(names[:50])}."
    raise ToolError("NOT_FOUND", f"No folder is '{name[:80]}'. {hint}")


def _view(mail: Incoming, account: Account) -> dict[str, Any]:
    summary = mail.summary(account.adds_authentication_results)
    return {"message_id": mail.id, **summary, "date": times.iso(mail.date), "unread": mail.unread}
