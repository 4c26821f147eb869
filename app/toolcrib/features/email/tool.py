"""The `email` tool."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Annotated, Any
from uuid import uuid4

from pydantic import AfterValidator, BaseModel, Field, PrivateAttr

from toolcrib.core.background import every
from toolcrib.core.errors import ToolError
from toolcrib.core.placeholders import fill
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.features.email import imap, poller, smtp, store
from toolcrib.features.email.address import Mailbox, lower, one_line
from toolcrib.features.email.reading import Found, OfMail, ReadingActions
from toolcrib.features.email.settings import TIMEOUT, WHERE, Account, EmailSettings
from toolcrib.toolkit.builtin import PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, Finding, action

USER = "user"
READING = ("search", "read", "reply", "mark")
MAX_FILES = 20


def _recipient(text: str) -> str:
    return USER if text.strip().lower() == USER else str(Mailbox.parse(text))


def _path(text: str) -> str:
    if not 0 < len(text) <= 4096 or "\0" in text:
        raise ValueError("A path has 1 to 4,096 characters, and no NUL")
    return text


Recipient = Annotated[str, AfterValidator(_recipient)]
Path = Annotated[str, AfterValidator(_path)]


class Status(Args):
    account_id: str | None = None


class Send(Args):
    subject: Annotated[str, Field(max_length=900), AfterValidator(one_line)]
    body: str = Field(max_length=1_000_000)
    """Plain text."""
    recipients: list[Recipient] = Field(min_length=1, max_length=100)
    """Addresses, or "user" for your user."""
    cc: list[Recipient] = Field(default_factory=list, max_length=100)
    attachments: list[Path] = Field(default_factory=list, max_length=MAX_FILES)
    """Paths of your files."""
    account_id: str | None = None
    confirmation: str | None = None
    """Set to "confirmed" after you check a preview."""
    _references: Sequence[str] = PrivateAttr(())


class Reply(OfMail):
    body: str = Field(max_length=1_000_000)
    all: bool = False
    """Also to its other recipients."""
    attachments: list[Path] = Field(default_factory=list, max_length=MAX_FILES)
    confirmation: str | None = None
    _send: Send | None = PrivateAttr(None)
    """Worked out once, so that the mail that is judged is the one that leaves."""


class EmailTool(ReadingActions):
    """Your email."""

    name = "email"
    example = {"action": "accounts"}
    from_outside = untrusted = READING

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with every(0.2, self._watch_inboxes):
            yield

    async def _watch_inboxes(self) -> None:
        """Watch the accounts that have readers, until the settings change."""
        settings = self.settings
        async with AsyncExitStack() as watches:
            for account in (each for each in settings.accounts if each.readers):
                watch = partial(poller.watch, self._db, self.login(account))
                await watches.enter_async_context(every(poller.POLL_SECONDS, watch))
            while self.settings == settings:
                await asyncio.sleep(0.2)

    def definition(
        self, actions: Collection[str] | None = None, profile: Profile | None = None
    ) -> dict[str, Any]:
        """It offers nothing that this profile would be refused."""
        sending = [name for name in actions or self.actions if name not in READING]
        with suppress(ToolError):  # the settings are broken, which a call will say
            if profile and sending and not self.settings.readable(profile.id):
                actions = sending
        shown = super().definition(actions, profile)
        fields = dict(shown["parameters"]["properties"])
        if profile and profile.per_user and "recipients" in fields:
            fields["recipients"] = {**fields["recipients"], "description": "Addresses."}
        if profile and not matches_tool(profile.allowed_tools, "read_file"):
            fields.pop("attachments", None)
            shown["description"] = shown["description"].replace(", attachments?", "")
        return {**shown, "parameters": {**shown["parameters"], "properties": fields}}

    def screen(self, args: Any, profile: Profile) -> None:
        is_restricted = profile.per_user or profile.email.allowed_recipients is not None
        if isinstance(args, Send) and is_restricted:
            _resolve(args.recipients + args.cc, self.settings, profile)

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Recipients are bare addresses in lower case, and each attachment is also a read_file."""
        if isinstance(args, Send):
            return list(await self.invoke(self._subjects_of_send, args, ctx))
        if not isinstance(args, Reply):
            return await super().subjects(action, args, ctx)
        self.screen(send := await self._as_send(args, ctx), ctx.profile)
        sent, *reads = await self.subjects("send", send, ctx)
        whose = {"profile": ctx.profile.id, "user_id": ctx.user, "conversation": ctx.conversation}
        known = await self._db.read(store.written_to, **whose) if ctx.conversation else ()
        known = {*known, *sent.vouched}
        own = PolicySubject(self.name, action, args.model_dump() | sent.args, vouched=known)
        # A profile may have `reply` without `send`, but not once it has excluded `send`.
        lists = (ctx.profile.allowed_tools, ctx.profile.burst.allowed_tools or ())
        is_excluded = not matches_tool(["*", *lists[0], *lists[1]], self.name, "send")
        return [own, sent._replace(rules_only=not is_excluded, vouched=known), *reads]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        return subject.action != "reply"  # it is judged as the `send` that it comes to

    def _subjects_of_send(self, args: Send, ctx: Context) -> list[PolicySubject]:
        settings, fields = self.settings, args.model_dump(mode="json")
        user = _user(settings, ctx.profile)
        for line in ("recipients", "cc"):
            boxes = (user if name == USER else Mailbox.parse(name) for name in fields[line])
            fields[line] = [lower(box.address) if box else USER for box in boxes]
        default = next((each.id for each in settings.senders(ctx.profile.id)), None)
        fields["account_id"] = args.account_id or default
        paths = [self._files.for_rules(ctx, path) for path in args.attachments]
        reads = [PolicySubject("read_file", "", {"path": path}) for path in paths]
        # The settings' own values: the operator wrote them.
        own = [*([lower(user.address)] if user else []), *(it.id for it in settings.accounts)]
        fields["attachments"] = paths
        return [PolicySubject(self.name, "send", fields, vouched=own), *reads]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        send = await self._as_send(args, ctx) if isinstance(args, Reply) else args
        if not isinstance(send, Send):
            return None
        account = self.settings.sender(ctx.profile.id, send.account_id)
        return dict(await self.invoke(lambda: self._compose(account, send, ctx).shown()))

    @action("external", timeout=TIMEOUT)
    async def send(self, args: Send, ctx: Context) -> dict[str, Any]:
        """Send a mail. It cannot be taken back."""
        settings = self.settings
        account = settings.sender(ctx.profile.id, args.account_id)
        mail = await self.invoke(self._compose, account, args, ctx)
        confirmed = ctx.approved or (args.confirmation or "").strip().lower() == "confirmed"
        if settings.require_confirmation and not confirmed:
            preview = await asyncio.to_thread(mail.shown)
            if not mail.attachments:
                del preview["attachments"]
            message = 'Not sent yet. To send it, repeat the call with confirmation: "confirmed".'
            return {"status": "awaiting_confirmation", "message": message, "preview": preview}
        # A running job could have swapped a file in the moment since the approval was checked.
        if ctx.previewed and ctx.previewed != await asyncio.to_thread(mail.shown):
            message = "The mail has changed since it was approved. Nothing was sent."
            raise ToolError("CONFLICT", message, retryable=True)
        message_id = f"<{ctx.call_id or uuid4().hex}@{mail.sender.domain}>"
        if account.imap_server:  # first, as a reply may come at once, or after a crash
            await self._db.write(store.add_sent, message_id, ctx.caller, mail.recipients)
        refused = await smtp.send(self.login(account), mail, message_id)
        return {
            "status": "partial" if refused else "sent",
            "message_id": message_id,
            "accepted": [address for address in mail.recipients if address not in refused],
            "refused": list(refused),
            **({"reasons": refused} if refused else {}),
        }

    @action("external", timeout=TIMEOUT)
    async def reply(self, args: Reply, ctx: Context) -> dict[str, Any]:
        """Answer a mail, in its thread."""
        return await self.send(await self._as_send(args, ctx), ctx)

    @action("read", timeout=TIMEOUT)
    async def status(self, args: Status, ctx: Context) -> dict[str, Any]:
        """Test the connection and login. Sends nothing."""
        accounts, named = self.settings.usable(ctx.profile.id), args.account_id
        if named and not (accounts := [each for each in accounts if each.id == named]):
            self.settings.sender(ctx.profile.id, named)  # raises, and says why
        return {"status": "ok", "accounts": await asyncio.gather(*map(self.check, accounts))}

    @action("read")
    async def accounts(self, ctx: Context) -> dict[str, Any]:
        """List your accounts, the default first."""
        settings = self.settings
        senders = settings.senders(ctx.profile.id)
        known = [] if ctx.profile.per_user else settings.accounts
        users = [each for each in known if each.is_user_email and not each.smtp_server]
        listed = {each.id: each for each in settings.usable(ctx.profile.id) + users}
        shown = {"id", "label", "email", "is_default", "is_user_email", "agent_default"}
        accounts = [
            {**each.model_dump(include=shown), "can_send": each in senders}
            | ({"can_read": True} if ctx.profile.id in each.readers else {})
            for each in listed.values()
        ]
        return {"status": "ok", "accounts": accounts}

    async def check(self, account: Account) -> dict[str, Any]:
        """Log in to each of the account's servers. Nothing is sent or changed."""
        details, is_reachable = [], True
        for protocol, server in ((smtp, account.smtp_server), (imap, account.imap_server)):
            try:
                details += [await protocol.check(self.login(account))] if server else []
            except ToolError as error:
                details, is_reachable = [*details, str(error)], False
        return {"id": account.id, "reachable": is_reachable, "detail": " ".join(details)}

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        settings = self.settings
        checks = (self.check(account) for account in settings.accounts if account.has_server)
        findings = [
            Finding(f"email {each['id']}", "ok" if each["reachable"] else "failure", each["detail"])
            for each in await asyncio.gather(*checks)
        ]
        if without := ", ".join(each.id for each in profiles if not settings.usable(each.id)):
            detail = f"No account for {without}. Add one in the console, or in {WHERE}.accounts."
            findings.append(Finding("email", "warning", detail))
        return findings

    def _compose(self, account: Account, args: Send, ctx: Context) -> smtp.Mail:
        to, cc = (_resolve(each, self.settings, ctx.profile) for each in (args.recipients, args.cc))
        body, files = account.sign(args.body), smtp.attachments(self._files, ctx, args.attachments)
        return smtp.Mail(account.mailbox, to, cc, args.subject, body, files, args._references)

    async def _as_send(self, args: Reply, ctx: Context) -> Send:
        if args._send is None:
            found = await self._find(args.message_id, ctx)
            fields = _answering(found, args.all, ctx.profile.per_user)
            fields |= args.model_dump(include={"body", "attachments", "confirmation"})
            send, fixed = self.actions["send"], ctx.profile.fixed_arguments(self.name, "send")
            fixed = {name: value for name, value in fixed.items() if name in Send.model_fields}
            fields |= fill(self.repair(send, fixed, []), ctx.caller)
            args._send = self.validate(send, fields)
            args._send._references = found.mail.thread
        return args._send


def _answering(found: Found, to_all: bool, per_user: bool) -> dict[str, Any]:
    """The recipients, subject and account of a reply."""
    mail, account = found.mail, found.account
    if mail.kind:
        problem = f"a program sent this mail ({mail.kind}), and a reply could loop"
        raise ToolError("PERMISSION_DENIED", f"Nothing was sent: {problem}.")

    def others(header: str) -> list[str]:
        addresses = (box.address for box in mail.mailboxes(header))
        return [each for each in addresses if lower(each) != lower(account.mailbox.address)]

    asked = others("reply-to")
    if per_user and found.thread:
        asked = [each for each in asked if lower(each) in found.thread.recipients]
    if not (to := asked or others("from")[:1] or others("to")):
        raise ToolError("NOT_FOUND", "This mail has no address that a reply could go to.")
    cc = [each for each in dict.fromkeys(others("to") + others("cc")) if to_all and each not in to]
    subject = "".join(c for c in mail.subject[:890] if c.isprintable())
    return {
        "subject": subject if re.match("(?i)re:", subject) else f"Re: {subject}",
        "recipients": to,
        "cc": cc,
        "account_id": account.id if account.smtp_server else None,
    }


def _user(settings: EmailSettings, profile: Profile) -> Mailbox | None:
    """The operator's own address, which is no user's where the profile has many."""
    return None if profile.per_user else settings.user


def _resolve(names: list[str], settings: EmailSettings, profile: Profile) -> list[Mailbox]:
    """The recipients' mailboxes, if this profile may write to them all."""
    user, allowed = _user(settings, profile), profile.email.allowed_recipients
    if allowed and profile.per_user:
        allowed = [pattern for pattern in allowed if pattern != USER]
    boxes = []
    for name in names:
        if name == USER and profile.per_user:
            message = f"Nothing was sent: '{USER}' is no recipient here. Give the address itself."
            raise ToolError("PERMISSION_DENIED", message)
        if (box := user if name == USER else Mailbox.parse(name)) is None:
            fix = f"Give an address, or have an account marked is_user_email in {WHERE}.accounts."
            raise ToolError("NOT_FOUND", f"The address of '{USER}' is not known. {fix}")
        is_user = user is not None and lower(box.address) == lower(user.address)
        if allowed is not None and not any(
            is_user if pattern == USER else box.matches(pattern) for pattern in allowed
        ):
            raise ToolError(
                "PERMISSION_DENIED",
                f"Nothing was sent: you may not write to {box.address}. "
                f"Allowed: {', '.join(allowed) or 'nobody'}.",
                how_to_enable=f"profiles/{profile.id}.yaml -> email.allowed_recipients",
            )
        boxes.append(box)
    return boxes
