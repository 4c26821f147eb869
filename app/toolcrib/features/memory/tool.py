"""The `memory` tool."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

from pydantic import (
    BaseModel,
    ValidationError,
)

from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core import times
from toolcrib.core.background import every, import_late
from toolcrib.core.errors import ToolError, explain
from toolcrib.core.limits import page
from toolcrib.core.placeholders import fill
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import secret_in
from toolcrib.db import Connection, Database
from toolcrib.db.columns import json_text
from toolcrib.db.leases import Lease
from toolcrib.db.rows import digest
from toolcrib.features.memory import queries, store, vectors
from toolcrib.features.memory.arguments import (
    Add,
    BulkAdd,
    BulkDelete,
    Newest,
    One,
    Search,
    Update,
    WhereAndWhen,
)
from toolcrib.features.memory.edits import Batch, Editor, Note, Result, not_found
from toolcrib.features.memory.folders import Folders
from toolcrib.features.memory.scopes import Scope, ScopeAccess, listed_scopes, writable_names
from toolcrib.search.models import Models, ModelSettings
from toolcrib.search.words import QUICK_CHARS
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Finding, action

if TYPE_CHECKING:
    from toolcrib.features.memory.search import MemorySearch

SIMILAR_NAMED = 3
ERASE_BATCH = 200


class MemoryTool(BuiltinTool[ModelSettings]):
    """Durable notes that outlive the conversation."""

    name = "memory"
    keeps_data = True
    adds_data = ("add", "bulk_add", "update")
    example = {"action": "recall"}
    stored_bytes = staticmethod(store.stored_bytes)
    prune_ended = staticmethod(store.prune)

    def __init__(self, db: Database, models: Models, folders: Folders) -> None:
        self.folders = folders
        self._db = db
        self._models = models
        self._search: MemorySearch | None = None

    async def searcher(self) -> "MemorySearch":
        """The search for the model in use. Until one has loaded, it knows words alone."""
        search = await import_late("toolcrib.features.memory.search")
        encoder = self._models.encoder.get()
        if self._search is None or self._search.indexes.encoder is not encoder:
            self._search = search.MemorySearch(self._db, self._models, encoder)
        return self._search

    def describe(self, profile: Profile | None) -> str:
        if profile is None:
            return super().describe(profile)
        writable = writable_names(profile)
        names = (n if n in writable else f"{n} (read-only)" for n in listed_scopes(profile))
        return f"{super().describe(profile)} Scopes: {', '.join(names)}."

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        embed = partial(vectors.embed_missing, self._db, self._models, Lease(self._db, "vectors"))
        try:
            async with every(0.25, embed), self.folders.lifespan():
                yield
        finally:
            if self._search:
                self._search.indexes.close()
            await self._models.close()

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        folders = await self.folders.diagnose(embeds=bool(self._models.encoder.wanted()))
        return [*await self._models.diagnose(), *folders]

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """The call once for each scope that it touches, and then each thing that it does.

        Raises ToolError for a scope that is not the caller's to read, or to change.
        """
        editor, given = _editor(ctx), args.model_dump(mode="json", warnings=False)
        access, acts = editor.access, list[PolicySubject]()
        if isinstance(args, WhereAndWhen):
            scopes = [scope.name for scope in access.readable(args.scope)]
        elif isinstance(args, Add | BulkAdd):
            acts = await self._acts_of_adding(args, ctx)
            adds = [act.args for act in acts if act.action == "add"]
            scopes = [each["scope"] for each in adds]
            given |= {"memories": adds} if isinstance(args, BulkAdd) else {}
        else:
            ids = given.get("memory_ids") or [given.get("memory_id", "")]
            found = await self._db.read(editor.by_id, ids)
            scopes = [row.scope for row in found.values()]
            for row in found.values():
                if action in ("update", "delete") and not access.may_change(row.scope_key):
                    raise access.read_only(row.scope)
            if action == "bulk_delete":
                named = ((id, found[id].scope if id in found else None) for id in ids)
                acts = [_act("delete", memory_id=id, scope=scope) for id, scope in named]
        whole = [_act(action, **given | {"scope": scope}) for scope in dict.fromkeys(scopes)]
        return (whole or [_act(action, **given)]) + [act for act in acts if act.action != action]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        is_change = self.actions[subject.action].effect != "read"
        return is_change and subject.args.get("scope") not in (None, profile.id)

    async def export_user(self, user: str, archive: ZipFile) -> None:
        """Add the user's memories to the archive, as a vault that can be imported."""

        def write() -> None:
            with self._db.snapshot() as db:
                if queries.scope_keys(db, queries.Within(user=user), limit=1):
                    with archive.open("memory/vault.jsonl", "w", force_zip64=True) as file:
                        for line in store.export(db, user):
                            file.write(f"{json_text(line)}\n".encode())

        await asyncio.to_thread(write)

    async def erase_user(self, user: str) -> dict[str, int]:
        profiles = await self._db.read(store.sharing_profiles)
        while await self._db.write(store.disown, profiles, user, ERASE_BATCH):
            pass
        return await self.erase_scopes(queries.Within(user=user))

    async def erase_scopes(self, within: queries.Within) -> dict[str, int]:
        count = 0
        while keys := await self._db.read(queries.scope_keys, within, ERASE_BATCH):
            count += await self._db.write(store.remove_scopes, keys, ERASE_BATCH)
        return {"memories": count}

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Keep one fact. It supersedes the note whose id is in replaces, or its topic_id's last."""
        editor, (note,) = _editor(ctx), await self._notes(args, ctx)
        if isinstance(note, ToolError):
            raise note
        notes = queries.Filter([each.key for each in editor.access.readable() if not each.folder])
        searcher, threshold = await self.searcher(), ctx.profile.memory.similarity_threshold
        similar, vector = await searcher.similar(args.text, notes, threshold)

        def add(db: Connection) -> Result:
            (outcome,) = editor.add(db, [note])
            if isinstance(outcome, ToolError):
                raise outcome
            if vector:
                vectors.save(db, {outcome["id"]: vector})
            if note.line.expires_at is not None and note.line.expires_at <= times.now():
                outcome["note"] = f"expires_at has passed, as it is now {times.iso(times.now())}."
            others = [each for each in similar if each["id"] != outcome["id"]][:SIMILAR_NAMED]
            is_new = outcome["status"] == "stored"
            return {**outcome, "similar": others} if is_new and others else outcome

        return await ctx.commit(add)

    @action("write")
    async def bulk_add(self, args: BulkAdd, ctx: Context) -> Result:
        """Keep many."""
        editor, notes = _editor(ctx), await self._notes(args, ctx)

        def add(db: Connection) -> Result:
            groups: dict[str, list[Result]] = {"stored": [], "duplicates": [], "errors": []}
            for index, outcome in enumerate(editor.add(db, notes)):
                if isinstance(outcome, ToolError):
                    groups["errors"].append({"index": index, "message": str(outcome)})
                else:
                    group = "stored" if outcome["status"] == "stored" else "duplicates"
                    groups[group].append({"index": index, "id": outcome["id"]})
            return {"status": "ok", **groups}

        return await ctx.commit(add)

    @action("read")
    async def search(self, args: Search, ctx: Context) -> Result:
        """Find notes by meaning or keyword. Do this before you say that you do not know."""
        found = await (await self.searcher()).search(args.query, _filter(args, ctx), args.limit)
        shown = page([queries.agent_view(row) | {"score": round(n, 3)} for row, n in found.items])
        result = {"status": "ok", "count": len(shown), **found.method}
        if len(shown) < len(found.items):
            result["truncated"] = "The weaker matches did not fit: narrow the query."
        return {**result, "memories": shown}

    @action("read")
    async def recall(self, args: Newest, ctx: Context) -> Result:
        """List the newest."""
        limit = args.limit or ctx.profile.memory.max_items
        # A folder's passages would crowd out the notes.
        only = _filter(args, ctx, with_folders=args.scope is not None)
        rows = await self._db.read(queries.newest, only, args.cursor, limit + 1)
        shown = page([queries.agent_view(row) for row in rows[:limit]])
        cursor = shown[-1]["id"] if len(shown) < len(rows) else None
        return {"status": "ok", "count": len(shown), "memories": shown, "next": cursor}

    @action("read")
    async def history(self, args: One, ctx: Context) -> Result:
        """A note's versions."""
        found = await self._db.read(_editor(ctx).by_id, [args.memory_id])
        if not found:
            raise not_found(args.memory_id)
        versions = await self._db.read(queries.agent_history, found[args.memory_id])
        shown = page(versions)
        result = {"status": "ok", "id": args.memory_id, "count": len(shown)}
        if len(shown) < len(versions):
            result["truncated"] = "The older versions did not fit."
        return {**result, "versions": shown}

    @action("write")
    async def update(self, args: Update, ctx: Context) -> Result:
        """Correct a note; other fields stay."""
        changes = args.model_dump(include={"text", "category", "tags"}, exclude_none=True)
        if not changes:
            raise invalid("update needs at least one of: text, category, tags.")
        self.refuse_secrets(changes)
        editor, id, text = _editor(ctx), args.memory_id, args.text
        indexed = await off_loop(partial(store.index_columns, text)) if text else None
        return await ctx.commit(lambda db: editor.update(db, id, args.scope, changes, indexed))

    @action("write", destructive=True)
    async def delete(self, args: One, ctx: Context) -> Result:
        """Forget one."""
        return await ctx.commit(partial(_editor(ctx).delete, memory_id=args.memory_id))

    @action("write", destructive=True)
    async def bulk_delete(self, args: BulkDelete, ctx: Context) -> Result:
        """Forget many."""
        ids = list(dict.fromkeys(args.memory_ids))
        return await ctx.commit(partial(_editor(ctx).bulk_delete, ids=ids))

    def refuse_secrets(self, fields: Result) -> None:
        """Raises ToolError if a memory's text, tags or labels hold an evident secret."""
        texts = [*fields.get("tags", ()), *(v for v in fields.values() if isinstance(v, str))]
        if (kind := secret_in(" | ".join(texts))) and self.settings.refuse_secrets:
            raise invalid(f"This holds what looks like a secret ({kind}). Store it without that.")

    async def _acts_of_adding(self, args: Add | BulkAdd, ctx: Context) -> list[PolicySubject]:
        """An `add` for each note, and an `update` or `delete` for each memory that they change."""
        editor, given = _editor(ctx), await self._notes(args, ctx)
        notes = [note for note in given if isinstance(note, Note)]
        changing = [note for note in notes if note.replaces or note.line.topic_id is not None]

        def plan() -> Batch:
            with self._db.snapshot() as db:
                return editor.plan(db, changing)

        batch = await off_loop(plan) if changing else Batch([])
        for outcome in [*given, *batch.outcomes] if isinstance(args, Add) else []:
            if isinstance(outcome, ToolError) and outcome.code == "PERMISSION_DENIED":
                raise outcome
        acts = [_act(action, **arguments) for action, arguments in batch.acts()]
        for note in notes:
            scope = batch.before.get(note.replaces or "", note.line).scope
            acts.append(_act("add", **note.arguments | {"scope": scope}))
        return acts

    async def _notes(self, args: Add | BulkAdd, ctx: Context) -> list[Note | ToolError]:
        """Each note of the call, ready for the transaction, or why it is refused."""
        if args._notes is None:
            make = partial(self._note, args, ScopeAccess(ctx.profile, ctx.caller), ctx)
            if isinstance(args, Add):
                args._notes = [await off_loop_if_large(args.text, lambda: make(args), QUICK_CHARS)]
            else:
                args._notes = await off_loop(lambda: list(map(make, args.memories)))
        return args._notes

    def _note(
        self, call: Add | BulkAdd, access: ScopeAccess, ctx: Context, given: Any
    ) -> Note | ToolError:
        try:
            args = call if isinstance(call, Add) else _item(given, call, ctx)
            # A replacement stays in the scope of the memory that it names, which is checked then.
            name = access.name_of(args.scope)[:1000]
            scope = Scope(name) if args.replaces else access.writable(args.scope)
            fields = args.model_dump(exclude={"scope", "replaces"}, exclude_none=True)
            self.refuse_secrets(fields)
            if args.expires_at is not None:
                fields["expires_at"] = expiry(args.expires_at, ctx.profile.timezone)
        except ToolError as error:
            return error
        if ctx.user or ctx.conversation:
            fields["thread"] = digest([ctx.profile.id, ctx.user, ctx.conversation])
        line = store.first_version(scope, **fields)
        _ = line.stored, line.indexed  # cached now, outside the transaction
        return Note(line, fields, args.model_dump(mode="json"))


def _item(given: Any, call: BulkAdd, ctx: Context) -> Add:
    """One note of a call, with the arguments that the profile fixes for `add`."""
    fixed = fill(ctx.profile.fixed_arguments(MemoryTool.name, "add"), ctx.caller)
    try:
        item = Add.model_validate({"text": given} if isinstance(given, str) else given)
        fields = item.model_dump() | {"scope": item.scope or call.scope}
        return Add.model_validate({name: fixed.get(name, fields[name]) for name in fields})
    except ValidationError as error:
        raise invalid(explain(error)) from None


def _act(action: str, /, **args: Any) -> PolicySubject:
    return PolicySubject(MemoryTool.name, action, args)


def _editor(ctx: Context) -> Editor:
    author = store.Author(ctx.profile.id, ctx.call_id, digest(ctx.owner))
    return Editor(ScopeAccess(ctx.profile, ctx.caller), author)


def _filter(args: WhereAndWhen, ctx: Context, with_folders: bool = True) -> queries.Filter:
    zone = ctx.profile.timezone
    since, until = _instant("since", args.since, zone), _instant("until", args.until, zone)
    if since is not None and until is not None and since > until:
        raise invalid("since is later than until. Swap them, or leave one out.")
    scopes = ScopeAccess(ctx.profile, ctx.caller).readable(args.scope)
    keys = [scope.key for scope in scopes if with_folders or not scope.folder]
    return queries.Filter(keys, args.category, args.tags or (), since, until)


def _instant(field: str, text: str | None, zone: str) -> int | None:
    """Parse a time. A date alone is the start of that day for `since`, and otherwise its end."""
    if text is None:
        return None
    if field != "since":
        with suppress(ValueError):
            text = f"{date.fromisoformat(text.strip())}T23:59:59.999999"
    try:
        return times.parse(text, zone)
    except ValueError:
        example = "2026-03-14 or 2026-03-14T09:30"
        raise invalid(f"{field}: write a date or a time in ISO 8601, such as {example}.") from None


def expiry(text: str | None, zone: str) -> str | None:
    """`expires_at` as it is stored."""
    return times.iso(_instant("expires_at", text, zone))
