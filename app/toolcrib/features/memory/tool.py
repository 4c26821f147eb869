"""The `memory` tool."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel, ValidationError

from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core import times
from toolcrib.core.errors import ToolError, explain
from toolcrib.core.limits import page
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import secret_in
from toolcrib.db import Connection, Database
from toolcrib.db.rows import AnyRow, digest
from toolcrib.features.memory import history, keyword, queries, users
from toolcrib.features.memory.arguments import (
    Add,
    BulkAdd,
    BulkDelete,
    Newest,
    One,
    Search,
    Update,
    WhereAndWhen,
    expiry,
    instant,
)
from toolcrib.features.memory.edits import Editor, Note, Result, not_found
from toolcrib.features.memory.folders import Folders
from toolcrib.features.memory.queries import Filter
from toolcrib.features.memory.scopes import ScopeAccess, scopes_of, writable_names
from toolcrib.features.memory.search import MemorySearch
from toolcrib.features.memory.similar import Similar
from toolcrib.features.memory.store import Author
from toolcrib.search.models import ModelSettings
from toolcrib.search.words import QUICK_CHARS
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Finding, action

INDEXING_SECONDS = 30


class MemorySettings(ModelSettings):
    refuse_secrets: bool = True


class MemoryTool(BuiltinTool[MemorySettings]):
    """Durable notes that outlive the conversation."""

    name = "memory"
    keeps_data = True
    example = {"action": "recall"}

    def __init__(self, db: Database, search: MemorySearch, folders: Folders) -> None:
        self.folders = folders
        self._db = db
        self.search_index = search
        self._similar = Similar(db, search)

    def describe(self, profile: Profile | None) -> str:
        if profile is None:
            return super().describe(profile)
        writable = writable_names(profile)
        names = (n if n in writable else f"{n} (read-only)" for n in scopes_of(profile, None))
        return f"{super().describe(profile)} Scopes: {', '.join(names)}."

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self.search_index.lifespan(), self.folders.lifespan():
            yield

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        models = self.search_index.models
        folders = await self.folders.diagnose(embeds=bool(models.encoder.wanted()))
        return [*await models.diagnose(), *folders]

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """An act for each scope that changes. A note that `replaces` another is also an update."""
        if isinstance(args, BulkAdd):
            items = await off_loop(partial(_valid_items, args))
            args = args.model_copy(update={"memories": items})
        reach, found = _reach(ctx), {}
        # Only a rule can ask which scope a memory is in.
        if ctx.profile.all_rules and (named := _named(action, args)):
            found = await self._db.read(queries.by_id, named, reach.readable())
        if isinstance(args, BulkAdd):
            return await off_loop(partial(_subjects, action, args, found, reach.default))
        return _subjects(action, args.model_copy(), found, reach.default)

    async def export_user(self, user: str, archive: ZipFile) -> None:
        await asyncio.to_thread(users.export, self._db, user, archive)

    async def erase_user(self, user: str) -> dict[str, int]:
        return {"memories": await users.erase(self._db, user)}

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Keep one fact. It supersedes the note whose id is in replaces, or its topic_id's last."""
        reach = _reach(ctx)
        note = self._note(args, reach, ctx)
        threshold = ctx.profile.memory.similarity_threshold
        compared = await self._similar.compare(args.text, reach.readable(), threshold)
        editor = await _editor(ctx, args.text)

        def store(db: Connection) -> Result:
            (outcome,) = editor.add(db, [note])
            if isinstance(outcome, ToolError):
                raise outcome
            compared.keep_vector(db, outcome["id"])
            if (ends := note.fields.get("expires_at")) and times.parse(ends) <= times.now():
                outcome["note"] = f"expires_at has passed, as it is now {times.iso(times.now())}."
            similar = outcome["status"] == "stored" and compared.others(outcome["id"])
            return {**outcome, "similar": similar} if similar else outcome

        return await ctx.commit(store)

    @action("write")
    async def bulk_add(self, args: BulkAdd, ctx: Context) -> Result:
        """Keep many."""
        reach, notes, refused = _reach(ctx), {}, {}

        def prepare() -> None:
            for index, item in enumerate(args.memories):
                try:
                    notes[index] = self._note(_item(item, args), reach, ctx)
                except ValidationError as error:
                    refused[index] = invalid(explain(error))
                except ToolError as error:
                    refused[index] = error

        await off_loop(prepare)
        editor = _bulk_editor(ctx)

        def store(db: Connection) -> Result:
            outcomes = dict(zip(notes, editor.add(db, list(notes.values())), strict=True))
            groups: dict[str, list[Result]] = {"stored": [], "duplicates": [], "errors": []}
            for index, outcome in sorted((outcomes | refused).items()):
                if isinstance(outcome, ToolError):
                    groups["errors"].append({"index": index, "message": str(outcome)})
                else:
                    group = "stored" if outcome["status"] == "stored" else "duplicates"
                    groups[group].append({"index": index, "id": outcome["id"]})
            return {"status": "ok", **groups}

        return await self._commit_and_index(store, ctx)

    @action("read")
    async def search(self, args: Search, ctx: Context) -> Result:
        """Find notes by meaning or keyword. Do this before you say that you do not know."""
        found = await self.search_index.search(args.query, _filter(args, ctx), args.limit)
        shown = page([queries.view(row) | {"score": round(score, 3)} for row, score in found.items])
        result = {"status": "ok", "count": len(shown), **found.method}
        if len(shown) < len(found.items):
            result["truncated"] = "The weaker matches did not fit: narrow the query."
        return {**result, "memories": shown}

    @action("read")
    async def recall(self, args: Newest, ctx: Context) -> Result:
        """List the newest."""
        limit = args.limit or ctx.profile.memory.max_items
        only = _filter(args, ctx)
        if args.scope is None:  # a folder's passages would crowd out the notes
            only = replace(only, scopes=[scope for scope in only.scopes if scope.folder is None])
        rows = await self._db.read(queries.newest, only, args.cursor, limit + 1)
        shown = page([queries.view(row) for row in rows[:limit]])
        cursor = shown[-1]["id"] if len(shown) < len(rows) else None
        return {"status": "ok", "count": len(shown), "memories": shown, "next": cursor}

    @action("read")
    async def history(self, args: One, ctx: Context) -> Result:
        """A note's versions."""
        found = await self._db.read(queries.by_id, [args.memory_id], _reach(ctx).readable())
        if not found:
            raise not_found(args.memory_id)
        versions = await self._db.read(history.for_agent, found[args.memory_id])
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
        editor = await _editor(ctx, args.text or "")

        def update(db: Connection) -> Result:
            line = editor.update(db, args.memory_id, args.scope, changes)
            return {"status": "updated", "id": line.id, "version": line.version}

        return await ctx.commit(update)

    @action("write", destructive=True)
    async def delete(self, args: One, ctx: Context) -> Result:
        """Forget one."""
        editor = await _editor(ctx)

        def delete(db: Connection) -> Result:
            deleted, read_only = editor.delete(db, [args.memory_id])
            if read_only:
                raise _reach(ctx).read_only(read_only[0].scope)
            if not deleted:
                raise not_found(args.memory_id)
            return {"status": "deleted", "id": args.memory_id}

        return await ctx.commit(delete)

    @action("write", destructive=True)
    async def bulk_delete(self, args: BulkDelete, ctx: Context) -> Result:
        """Forget many."""
        ids, editor = list(dict.fromkeys(args.memory_ids)), _bulk_editor(ctx)

        def delete(db: Connection) -> Result:
            deleted, read_only = editor.delete(db, ids)
            kept = [row.id for row in read_only]
            found = {*deleted, *kept}
            result = {"status": "ok", "deleted_count": len(deleted), "deleted": deleted}
            result["not_found"] = [id for id in ids if id not in found]
            return result | ({"read_only": kept} if kept else {})

        return await self._commit_and_index(delete, ctx)

    def refuse_secrets(self, fields: Result) -> None:
        """Raises ToolError if a memory's text, tags or labels hold an evident secret."""
        text = " | ".join(
            [*fields.get("tags", ()), *(v for v in fields.values() if isinstance(v, str))]
        )
        if (kind := secret_in(text)) and self.settings.refuse_secrets:
            raise invalid(f"This holds what looks like a secret ({kind}). Store it without that.")

    async def _commit_and_index(
        self, change: Callable[[Connection], Result], ctx: Context
    ) -> Result:
        """Commit a bulk change, and index it before the reply, so that no backlog builds up."""
        result = await ctx.commit(change)
        keys = [scope.key for scope in _reach(ctx).readable()]
        await ctx.wait(self.search_index.indexer.catch_up(keys), INDEXING_SECONDS)
        return result

    def _note(self, args: Add, reach: ScopeAccess, ctx: Context) -> Note:
        fields = args.model_dump(exclude={"scope", "replaces"}, exclude_none=True)
        self.refuse_secrets(fields)
        if args.expires_at is not None:
            fields["expires_at"] = expiry(args.expires_at, ctx.profile.timezone)
        if ctx.user or ctx.conversation:
            fields["thread"] = digest([ctx.profile.id, ctx.user, ctx.conversation])
        return Note(fields, reach, args.scope, args.replaces)


def _item(item: Any, bulk: BulkAdd) -> Add:
    one = Add.model_validate({"text": item} if isinstance(item, str) else item)
    one.scope = one.scope or bulk.scope
    return one


def _valid_items(bulk: BulkAdd) -> list[Add]:
    items = []
    for item in bulk.memories:
        with suppress(ValidationError):
            items.append(_item(item, bulk))
    return items


def _changes(args: BaseModel) -> Sequence[Add | Update]:
    if isinstance(args, BulkAdd):
        return args.memories
    return [args] if isinstance(args, Add | Update) else []


def _target(change: Add | Update) -> str | None:
    """The id of the memory that gets a new version."""
    return change.memory_id if isinstance(change, Update) else change.replaces


def _named(action: str, args: BaseModel) -> list[str]:
    """The ids of the memories that the call changes or deletes."""
    if isinstance(args, BulkDelete):
        return args.memory_ids
    if isinstance(args, One):
        return [args.memory_id] if action == "delete" else []
    return [id for each in _changes(args) if (id := _target(each))]


def _subjects(
    action: str, args: BaseModel, found: Mapping[str, AnyRow], default: str
) -> list[PolicySubject]:
    """`found` has the memories that the call names. Each change in `args` is given its scope."""
    updates = []
    for each in _changes(args):
        id = _target(each)
        each.scope = each.scope or (found[id].scope if id and id in found else default)
        if id and isinstance(each, Add):
            update = Update(memory_id=id, **each.model_dump(include=set(Update.model_fields)))
            updates.append(PolicySubject(MemoryTool.name, "update", update.model_dump(mode="json")))
    named = [found[id].scope for id in _named(action, args) if id in found]
    scopes = dict.fromkeys([each.scope for each in _changes(args)] or named)
    given = args.model_dump(mode="json")
    scoped = [given | {"scope": scope} for scope in scopes]
    return [PolicySubject(MemoryTool.name, action, each) for each in scoped or [given]] + updates


def _reach(ctx: Context) -> ScopeAccess:
    return ScopeAccess(ctx.profile, ctx.owner)


async def _editor(ctx: Context, text: str = "") -> Editor:
    """An editor that indexes as it writes. The new text's terms are worked out here."""
    terms = await off_loop_if_large(text, lambda: keyword.terms_of(text), QUICK_CHARS)
    return replace(_bulk_editor(ctx), terms={text: terms})


def _bulk_editor(ctx: Context) -> Editor:
    return Editor(_reach(ctx), Author(ctx.profile.id, ctx.call_id), terms=None)


def _filter(args: WhereAndWhen, ctx: Context) -> Filter:
    zone = ctx.profile.timezone
    since, until = instant("since", args.since, zone), instant("until", args.until, zone)
    if since is not None and until is not None and since > until:
        raise invalid("since is later than until. Swap them, or leave one out.")
    return Filter(_reach(ctx).readable(args.scope), args.category, args.tags or (), since, until)
