import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any
from uuid import uuid4

from pydantic import AfterValidator, Field

from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.features.email import smtp
from toolcrib.features.email.address import Mailbox, one_line
from toolcrib.features.email.message import Mail
from toolcrib.features.email.settings import MAX_TIMEOUT, WHERE, EmailSettings
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, Finding, Tool, action

USER = "user"
# Longer than the longest wait for the server, whose error says whether the mail left.
TIMEOUT = 2 * MAX_TIMEOUT


def _recipient(text: str) -> str:
    return USER if text.strip().lower() == USER else str(Mailbox.parse(text))


Recipient = Annotated[str, AfterValidator(_recipient)]


class Status(Args):
    account_id: str | None = None


class Send(Args):
    subject: Annotated[str, Field(max_length=900), AfterValidator(one_line)]
    body: str = Field(max_length=1_000_000)
    """Plain text."""
    recipients: list[Recipient] = Field(min_length=1, max_length=100)
    """Addresses, or "user" for your user."""
    cc: list[Recipient] = Field(default_factory=list, max_length=100)
    account_id: str | None = None
    confirmation: str | None = None
    """Set to "confirmed" after you check a preview."""


class EmailTool(Tool[EmailSettings]):
    """Sends email. It cannot read any."""

    name = "email"
    example = {"action": "accounts"}

    def screen(self, args: Any, profile: Profile) -> None:
        if isinstance(args, Send) and profile.email.allowed_recipients is not None:
            _resolve(args.recipients + args.cc, self.settings, profile)

    @action("external", timeout=TIMEOUT)
    async def send(self, args: Send, ctx: Context) -> dict[str, Any]:
        """Send a mail. It cannot be taken back."""
        settings = self.settings
        account = settings.sender(ctx.profile.id, args.account_id)
        to, cc = (_resolve(names, settings, ctx.profile) for names in (args.recipients, args.cc))
        mail = Mail(account.mailbox, to, cc, args.subject, account.sign(args.body))
        confirmed = ctx.approved or (args.confirmation or "").strip().lower() == "confirmed"
        if settings.require_confirmation and not confirmed:
            return _ask_to_confirm(mail)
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
        return {"status": "ok", "accounts": [asdict(check) for check in checks]}

    @action("read")
    async def accounts(self, ctx: Context) -> dict[str, Any]:
        """List your accounts, the default first."""
        settings = self.settings
        senders = settings.senders(ctx.profile.id)
        users = [each for each in settings.accounts if each.is_user_email and not each.smtp_server]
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
            Finding(f"email {check.id}", "ok" if check.reachable else "failure", check.detail)
            for check in checks
        ]
        if without := [profile.id for profile in profiles if not settings.senders(profile.id)]:
            fix = f"Add one in the console, or in {WHERE}.accounts."
            findings.append(
                Finding("email", "warning", f"No account for {', '.join(without)}. {fix}")
            )
        return findings


def _resolve(names: list[str], settings: EmailSettings, profile: Profile) -> list[Mailbox]:
    """The recipients' mailboxes, if this profile may write to them all."""
    user, allowed = settings.user, profile.email.allowed_recipients
    boxes = []
    for name in names:
        if (box := user if name == USER else Mailbox.parse(name)) is None:
            fix = f"Give an address, or have an account marked is_user_email in {WHERE}.accounts."
            raise ToolError("NOT_FOUND", f"The address of '{USER}' is not known. {fix}")
        is_user = user is not None and box.address.lower() == user.address.lower()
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


def _ask_to_confirm(mail: Mail) -> dict[str, Any]:
    return {
        "status": "awaiting_confirmation",
        "message": 'Not sent yet. To send it, repeat the call with confirmation: "confirmed".',
        "preview": {
            "from": str(mail.sender),
            "to": [str(box) for box in mail.to],
            "cc": [str(box) for box in mail.cc],
            "subject": mail.subject,
            "body": mail.body,
        },
    }
