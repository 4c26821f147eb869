"""The `memory` tool."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel, ValidationError

from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError, explain
from toolcrib.core.limits import page
from toolcrib.core.placeholders import fill
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import secret_in
from toolcrib.db import Connection, Database
from toolcrib.db.columns import json_text
from toolcrib.db.rows import digest
from toolcrib.features.memory import history, queries, store, vectors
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
from toolcrib.features.memory.edits import Batch, Editor, Note, Result, not_found
from toolcrib.features.memory.folders import Folders
from toolcrib.features.memory.keyword import terms_of
from toolcrib.features.memory.queries import Filter
from toolcrib.features.memory.scopes import ScopeAccess, listed_scopes, writable_names
from toolcrib.features.memory.search import MemorySearch
from toolcrib.search.models import ModelSettings
from toolcrib.search.words import QUICK_CHARS
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Finding, action

SIMILAR_NAMED = 3
ERASE_BATCH = 200


class MemoryTool(BuiltinTool[ModelSettings]):
    """Durable notes that outlive the conversation."""

    name = "memory"
    keeps_data = True
    adds_data = ("add", "bulk_add", "update")
    example = {"action": "recall"}

    def __init__(self, db: Database, search: MemorySearch, folders: Folders) -> None:
        self.folders = folders
        self._db = db
        self.search_index = search

    def describe(self, profile: Profile | None) -> str:
        if profile is None:
            return super().describe(profile)
        writable = writable_names(profile)
        names = (n if n in writable else f"{n} (read-only)" for n in listed_scopes(profile))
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
        """The call once for each scope that it touches, and then each thing that it does.

        Raises ToolError for a scope that is not the caller's to read, or to change.
        """
        editor, given = _editor(ctx), args.model_dump(mode="json", warnings=False)
        access, acts = editor.access, list[PolicySubject]()
        if isinstance(args, WhereAndWhen):
            scopes = [scope.name for scope in access.readable(args.scope)]
        elif isinstance(args, Add | BulkAdd):
            if isinstance(args, Add) and not args.replaces:
                access.writable(args.scope)
            judge = partial(self._acts_of_adding, args, ctx)
            is_plain = isinstance(args, Add) and args.replaces is None and args.topic_id is None
            acts = judge() if is_plain else await off_loop(judge)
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

    def stored_bytes(self, db: Connection, owner: Owner) -> int:
        return store.stored_bytes(db, owner)

    def prune_ended(self, db: Connection, before: int, limit: int) -> int:
        return store.prune(db, before, limit)

    async def export_user(self, user: str, archive: ZipFile) -> None:
        """Add the user's memories to the archive, as a vault that can be imported."""

        def write() -> None:
            with self._db.snapshot() as db:
                if history.scope_keys(db, history.Within(user=user), limit=1):
                    with archive.open("memory/vault.jsonl", "w", force_zip64=True) as file:
                        for line in store.export(db, user):
                            file.write(f"{json_text(line)}\n".encode())

        await asyncio.to_thread(write)

    async def erase_user(self, user: str) -> dict[str, int]:
        return await self.erase_scopes(history.Within(user=user))

    async def erase_scopes(self, within: history.Within) -> dict[str, int]:
        count = 0
        while keys := await self._db.read(history.scope_keys, within, ERASE_BATCH):
            count += await self._db.write(store.remove_scopes, keys, ERASE_BATCH)
        return {"memories": count}

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Keep one fact. It supersedes the note whose id is in replaces, or its topic_id's last."""
        editor, threshold = _editor(ctx), ctx.profile.memory.similarity_threshold
        note, terms = self._note(args, editor.access, ctx), await _terms([args.text])
        notes = Filter([scope.key for scope in editor.access.readable() if not scope.folder])
        similar, vector = await self.search_index.similar(args.text, notes, threshold)

        def add(db: Connection) -> Result:
            (outcome,) = editor.add(db, [note], terms)
            if isinstance(outcome, ToolError):
                raise outcome
            if vector:
                vectors.save(db, {outcome["id"]: vector})
            if (ends := note.fields.get("expires_at")) and times.parse(ends) <= times.now():
                outcome["note"] = f"expires_at has passed, as it is now {times.iso(times.now())}."
            others = [each for each in similar if each["id"] != outcome["id"]][:SIMILAR_NAMED]
            is_new = outcome["status"] == "stored"
            return {**outcome, "similar": others} if is_new and others else outcome

        return await ctx.commit(add)

    @action("write")
    async def bulk_add(self, args: BulkAdd, ctx: Context) -> Result:
        """Keep many."""
        editor, notes, refused = _editor(ctx), {}, {}

        def prepare() -> None:
            for index, item in enumerate(args.memories):
                try:
                    notes[index] = self._note(_item(item, args, ctx), editor.access, ctx)
                except ToolError as error:
                    refused[index] = error

        await off_loop(prepare)
        terms = await _terms([note.text for note in notes.values()])

        def add(db: Connection) -> Result:
            outcomes = dict(zip(notes, editor.add(db, list(notes.values()), terms), strict=True))
            groups: dict[str, list[Result]] = {"stored": [], "duplicates": [], "errors": []}
            for index, outcome in sorted((outcomes | refused).items()):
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
        # A folder's passages would crowd out the notes.
        only = _filter(args, ctx, with_folders=args.scope is not None)
        rows = await self._db.read(queries.newest, only, args.cursor, limit + 1)
        shown = page([queries.view(row) for row in rows[:limit]])
        cursor = shown[-1]["id"] if len(shown) < len(rows) else None
        return {"status": "ok", "count": len(shown), "memories": shown, "next": cursor}

    @action("read")
    async def history(self, args: One, ctx: Context) -> Result:
        """A note's versions."""
        found = await self._db.read(_editor(ctx).by_id, [args.memory_id])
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
        editor, terms = _editor(ctx), await _terms([args.text or ""])

        def update(db: Connection) -> Result:
            line = editor.update(db, args.memory_id, args.scope, changes, terms)
            return {"status": "updated", "id": line.id, "version": line.version}

        return await ctx.commit(update)

    @action("write", destructive=True)
    async def delete(self, args: One, ctx: Context) -> Result:
        """Forget one."""
        editor = _editor(ctx)

        def delete(db: Connection) -> Result:
            deleted, read_only = editor.delete(db, [args.memory_id])
            if read_only:
                raise editor.access.read_only(read_only[0].scope)
            if not deleted:
                raise not_found(args.memory_id)
            return {"status": "deleted", "id": args.memory_id}

        return await ctx.commit(delete)

    @action("write", destructive=True)
    async def bulk_delete(self, args: BulkDelete, ctx: Context) -> Result:
        """Forget many."""
        ids, editor = list(dict.fromkeys(args.memory_ids)), _editor(ctx)

        def delete(db: Connection) -> Result:
            deleted, read_only = editor.delete(db, ids)
            kept = [row.id for row in read_only]
            found = {*deleted, *kept}
            result = {"status": "ok", "deleted_count": len(deleted), "deleted": deleted}
            result["not_found"] = [id for id in ids if id not in found]
            return result | ({"read_only": kept} if kept else {})

        return await ctx.commit(delete)

    def refuse_secrets(self, fields: Result) -> None:
        """Raises ToolError if a memory's text, tags or labels hold an evident secret."""
        text = " | ".join(
            [*fields.get("tags", ()), *(v for v in fields.values() if isinstance(v, str))]
        )
        if (kind := secret_in(text)) and self.settings.refuse_secrets:
            raise invalid(f"This holds what looks like a secret ({kind}). Store it without that.")

    def _acts_of_adding(self, args: Add | BulkAdd, ctx: Context) -> list[PolicySubject]:
        """An `add` for each note, and an `update` or `delete` for each memory that they change."""
        editor, items, notes = _editor(ctx), [], []
        for given in args.memories if isinstance(args, BulkAdd) else [args]:
            with suppress(ToolError):  # then it is not stored, and the action says why
                items.append(item := _item(given, args, ctx))
                if item.replaces or item.topic_id is not None:
                    notes.append(self._note(item, editor.access, ctx))
        before, acts = {}, []
        if notes:
            with self._db.snapshot() as db:
                batch = editor.plan(db, notes)
            first = batch.outcomes[0] if isinstance(args, Add) else None
            if isinstance(first, ToolError) and first.code == "PERMISSION_DENIED":
                raise first
            before, acts = batch.before, _acts_on_stored(batch)
        for item in items:
            old = before.get(item.replaces or "")
            scope = old.scope if old else editor.access.name_of(item.scope)
            acts.append(_act("add", **item.model_dump(mode="json") | {"scope": scope}))
        return acts

    def _note(self, args: Add, access: ScopeAccess, ctx: Context) -> Note:
        fields = args.model_dump(exclude={"scope", "replaces"}, exclude_none=True)
        self.refuse_secrets(fields)
        if args.expires_at is not None:
            fields["expires_at"] = expiry(args.expires_at, ctx.profile.timezone)
        if ctx.user or ctx.conversation:
            fields["thread"] = digest([ctx.profile.id, ctx.user, ctx.conversation])
        return Note(fields, access, args.scope, args.replaces)


def _item(given: Any, call: Add | BulkAdd, ctx: Context) -> Add:
    """One note of a call, with the arguments that the profile fixes for `add`."""
    if isinstance(call, Add):
        return call
    fixed = fill(ctx.profile.fixed_arguments(MemoryTool.name, "add"), ctx.caller)
    try:
        item = Add.model_validate({"text": given} if isinstance(given, str) else given)
        fields = item.model_dump() | {"scope": item.scope or call.scope}
        return Add.model_validate({name: fixed.get(name, fields[name]) for name in fields})
    except ValidationError as error:
        raise invalid(explain(error)) from None


def _acts_on_stored(batch: Batch) -> list[PolicySubject]:
    """What new notes do to the memories that are there. Bringing an end forward is a delete."""
    acts = []
    for line in batch.new_lines:
        if old := batch.before.get(line.id):
            which = {"memory_id": line.id, "scope": line.scope}
            if line.deleted_at is None:
                changes = {"text": line.text, "category": line.category, "tags": line.tags}
                acts.append(_act("update", **which, **changes))
            if (line.deleted_at or line.expires_at or math.inf) < (old.expires_at or math.inf):
                acts.append(_act("delete", **which))
    return acts


def _act(action: str, /, **args: Any) -> PolicySubject:
    return PolicySubject(MemoryTool.name, action, args)


def _editor(ctx: Context) -> Editor:
    return Editor(ScopeAccess(ctx.profile, ctx.caller), store.Author(ctx.profile.id, ctx.call_id))


async def _terms(texts: list[str]) -> store.Terms:
    return await off_loop_if_large(texts, lambda: {t: terms_of(t) for t in texts}, QUICK_CHARS)


def _filter(args: WhereAndWhen, ctx: Context, with_folders: bool = True) -> Filter:
    zone = ctx.profile.timezone
    since, until = instant("since", args.since, zone), instant("until", args.until, zone)
    if since is not None and until is not None and since > until:
        raise invalid("since is later than until. Swap them, or leave one out.")
    scopes = ScopeAccess(ctx.profile, ctx.caller).readable(args.scope)
    keys = [scope.key for scope in scopes if with_folders or not scope.folder]
    return Filter(keys, args.category, args.tags or (), since, until)
