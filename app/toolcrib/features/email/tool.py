"""The `email` tool."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Annotated, Any
from uuid import uuid4

from pydantic import AfterValidator, BaseModel, Field

from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.features.email import smtp
from toolcrib.features.email.address import Mailbox, lower, one_line
from toolcrib.features.email.message import MAX_FILES, Files, Mail, read_attachments
from toolcrib.features.email.settings import MAX_TIMEOUT, WHERE, Account, EmailSettings
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, Finding, action

USER = "user"
# Longer than the longest wait for the server, whose error says whether the mail left.
TIMEOUT = 2 * MAX_TIMEOUT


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


class EmailTool(BuiltinTool[EmailSettings]):
    """Sends email. It cannot read any."""

    name = "email"
    example = {"action": "accounts"}

    def __init__(self, files: Files) -> None:
        self._files = files

    def definition(
        self, actions: Collection[str] | None = None, profile: Profile | None = None
    ) -> dict[str, Any]:
        """It offers nothing that this profile would be refused."""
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
        if not isinstance(args, Send):
            return await super().subjects(action, args, ctx)
        return list(await self.invoke(self._subjects_of_send, args, ctx))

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
        return [PolicySubject(self.name, "send", fields | {"attachments": paths}), *reads]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        if not isinstance(args, Send):
            return None
        account = self.settings.sender(ctx.profile.id, args.account_id)
        return dict(await self.invoke(lambda: self._compose(account, args, ctx).shown()))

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
        refused = await smtp.send(account, mail, message_id, settings.timeout)
        return {
            "status": "partial" if refused else "sent",
            "message_id": message_id,
            "accepted": [address for address in mail.recipients if address not in refused],
            "refused": list(refused),
            **({"reasons": refused} if refused else {}),
        }

    @action("read", timeout=TIMEOUT)
    async def status(self, args: Status, ctx: Context) -> dict[str, Any]:
        """Test the connection and login. Sends nothing."""
        settings, caller = self.settings, ctx.profile.id
        named = args.account_id
        accounts = [settings.sender(caller, named)] if named else settings.senders(caller)
        checks = await asyncio.gather(*(smtp.check(each, settings.timeout) for each in accounts))
        return {"status": "ok", "accounts": checks}

    @action("read")
    async def accounts(self, ctx: Context) -> dict[str, Any]:
        """List your accounts, the default first."""
        settings = self.settings
        senders = settings.senders(ctx.profile.id)
        known = [] if ctx.profile.per_user else settings.accounts
        users = [each for each in known if each.is_user_email and not each.smtp_server]
        shown = {"id", "label", "email", "is_default", "is_user_email", "agent_default"}
        accounts = [
            {**each.model_dump(include=shown), "can_send": each in senders}
            for each in senders + users
        ]
        return {"status": "ok", "accounts": accounts}

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        settings = self.settings
        accounts = [account for account in settings.accounts if account.smtp_server]
        checks = await asyncio.gather(*(smtp.check(each, settings.timeout) for each in accounts))
        findings = [
            Finding(f"email {each['id']}", "ok" if each["reachable"] else "failure", each["detail"])
            for each in checks
        ]
        if without := [profile.id for profile in profiles if not settings.senders(profile.id)]:
            fix = f"Add one in the console, or in {WHERE}.accounts."
            findings.append(
                Finding("email", "warning", f"No account for {', '.join(without)}. {fix}")
            )
        return findings

    def _compose(self, account: Account, args: Send, ctx: Context) -> Mail:
        settings = self.settings
        to, cc = (_resolve(names, settings, ctx.profile) for names in (args.recipients, args.cc))
        files = read_attachments(self._files, ctx, args.attachments)
        return Mail(account.mailbox, to, cc, args.subject, account.sign(args.body), files)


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
