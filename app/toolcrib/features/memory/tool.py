from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation, StringConstraints, ValidationError

from toolcrib.core import times
from toolcrib.core.errors import ToolError, explain
from toolcrib.core.limits import page
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import secret_in
from toolcrib.db import Connection, Database
from toolcrib.db.rows import cursor_of
from toolcrib.features.memory import store as memories
from toolcrib.features.memory.recall import Recall
from toolcrib.search.models import ModelSettings
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, Finding, NotBlank, Tool, action

Result = dict[str, Any]
Text = Annotated[str, Field(max_length=8000), NotBlank]
Label = Annotated[str, Field(max_length=200)]
Category = Annotated[str, StringConstraints(max_length=40, to_lower=True, strip_whitespace=True)]
Tags = Annotated[list[Label], Field(max_length=100)]


class MemorySettings(ModelSettings):
    refuse_secrets: bool = True


class Where(Args):
    scope: str | None = None
    category: Category | None = None
    tags: Tags | None = None


class Add(Where):
    text: Text
    source: Label | None = None
    tier: Literal["canon", "register"] | None = None
    topic_id: Label | None = None


class BulkAdd(Args):
    # Each is validated alone, so that one bad item does not cost the rest.
    memories: list[SkipValidation[Add]] = Field(max_length=1000)
    scope: Annotated[str | None, Unlisted] = None


class Search(Where):
    query: str = Field(max_length=8000)
    limit: int = Field(10, ge=1, le=1000)


class Newest(Where):
    limit: int | None = Field(None, ge=1, le=1000)
    cursor: str | None = None


class Update(Args):
    memory_id: str
    text: Text | None = None
    category: Category | None = None
    tags: Tags | None = None
    scope: Annotated[str | None, Unlisted] = None


class Delete(Args):
    memory_id: str


class BulkDelete(Args):
    memory_ids: list[str] = Field(max_length=1000)


class MemoryTool(Tool[MemorySettings]):
    """Durable notes that outlive the conversation."""

    name = "memory"
    example = {"action": "recall"}

    def __init__(self, db: Database, recall: Recall) -> None:
        self._db = db
        self.search_index = recall

    def describe(self, profile: Profile | None) -> str:
        scopes = f" Scopes: {', '.join(profile.memory.scopes)}." if profile else ""
        return super().describe(profile) + scopes

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self.search_index.lifespan():
            yield

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        return await self.search_index.models.diagnose()

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Keep one fact. A topic_id replaces that topic's last note."""
        fields = self._fields(args, ctx.profile)
        rules = ctx.profile.memory
        compared = await self.search_index.similar.compare(
            args.text, memories.Filter(rules.scopes), rules.similarity_threshold
        )

        def store(db: Connection) -> Result:
            (outcome,) = _store(db, [fields])
            compared.keep_vector(db)
            similar = outcome["status"] == "stored" and compared.others(outcome["id"])
            return {**outcome, "similar": similar} if similar else outcome

        return await ctx.commit(store)

    @action("write")
    async def bulk_add(self, args: BulkAdd, ctx: Context) -> Result:
        """Keep many."""
        good, errors = {}, []
        for index, item in enumerate(args.memories):
            try:
                one = Add.model_validate({"text": item} if isinstance(item, str) else item)
                one.scope = one.scope or args.scope
                good[index] = self._fields(one, ctx.profile)
            except (ValidationError, ToolError) as error:
                message = explain(error) if isinstance(error, ValidationError) else str(error)
                errors.append({"index": index, "message": message})

        def store(db: Connection) -> Result:
            groups: dict[str, list[Result]] = {"stored": [], "duplicate": []}
            for index, outcome in zip(good, _store(db, list(good.values())), strict=True):
                groups[outcome["status"]].append({"index": index, "id": outcome["id"]})
            stored, duplicates = groups.values()
            return {"status": "ok", "stored": stored, "duplicates": duplicates, "errors": errors}

        return await ctx.commit(store)

    @action("read")
    async def search(self, args: Search, ctx: Context) -> Result:
        """Find notes by meaning or keyword. Do this before you say that you do not know."""
        found = await self.search_index.search(args.query, _filter(args, ctx), args.limit)
        shown = page(found.items)
        result = {"status": "ok", "count": len(shown), **found.method}
        if len(shown) < len(found.items):
            result["truncated"] = "The weaker matches did not fit: narrow the query."
        return {**result, "memories": shown}

    @action("read")
    async def recall(self, args: Newest, ctx: Context) -> Result:
        """List the newest."""
        limit = args.limit or ctx.profile.memory.max_items
        rows = await self._db.read(memories.newest, _filter(args, ctx), args.cursor, limit + 1)
        shown = page([memories.view(row) for row in rows[:limit]])
        cursor = cursor_of(rows[len(shown) - 1]) if len(shown) < len(rows) else None
        return {"status": "ok", "count": len(shown), "memories": shown, "next": cursor}

    @action("write")
    async def update(self, args: Update, ctx: Context) -> Result:
        """Correct a note; other fields stay."""
        changes = args.model_dump(include={"text", "category", "tags"}, exclude_none=True)
        if not changes:
            raise invalid("update needs at least one of: text, category, tags.")
        self._refuse_secrets(changes)

        def update(db: Connection) -> Result:
            found = memories.by_id(db, [args.memory_id], ctx.profile.memory.scopes)
            if (memory := found.get(args.memory_id)) is None:
                raise _not_found(args.memory_id)
            if args.scope not in (None, memory.scope):
                raise invalid(
                    "scope: update cannot move a memory. Add it there, and delete it here."
                )
            line = memories.next_version(db, memory, **changes)
            memories.save(db, [line])
            return {"status": "updated", "id": line.id, "version": line.version}

        return await ctx.commit(update)

    @action("write", destructive=True)
    async def delete(self, args: Delete, ctx: Context) -> Result:
        """Forget one."""

        def delete(db: Connection) -> Result:
            if not _delete(db, [args.memory_id], ctx):
                raise _not_found(args.memory_id)
            return {"status": "deleted", "id": args.memory_id}

        return await ctx.commit(delete)

    @action("write", destructive=True)
    async def bulk_delete(self, args: BulkDelete, ctx: Context) -> Result:
        """Forget many."""
        ids = list(dict.fromkeys(args.memory_ids))

        def delete(db: Connection) -> Result:
            gone = _delete(db, ids, ctx)
            missing = [id for id in ids if id not in gone]
            return {
                "status": "ok",
                "deleted_count": len(gone),
                "deleted": gone,
                "not_found": missing,
            }

        return await ctx.commit(delete)

    def _fields(self, args: Add, profile: Profile) -> Result:
        scopes = profile.memory.scopes
        own = profile.id if profile.id in scopes or not scopes else scopes[0]
        (scope,) = profile.memory.reach(args.scope or own)
        fields = args.model_dump(exclude_none=True)
        self._refuse_secrets(fields)
        return {**fields, "scope": scope}

    def _refuse_secrets(self, fields: Result) -> None:
        text = " | ".join(
            [*fields.get("tags", ()), *(v for v in fields.values() if isinstance(v, str))]
        )
        if (kind := secret_in(text)) and self.settings.refuse_secrets:
            raise invalid(f"This holds what looks like a secret ({kind}). Store it without that.")


def _filter(args: Where, ctx: Context) -> memories.Filter:
    return memories.Filter(ctx.profile.memory.reach(args.scope), args.category, args.tags or ())


def _store(db: Connection, items: list[Result]) -> list[Result]:
    same = memories.with_text(db, {item["text"].strip() for item in items})
    unsaved: list[memories.MemoryLine] = []
    outcomes = []
    for item in items:
        scope, text, topic = item["scope"], item["text"].strip(), None
        if "topic_id" in item:
            memories.save(db, unsaved)  # an earlier item may have begun this topic
            unsaved = []
            topic = memories.on_topic(db, scope, item["topic_id"])
        if twins := [id for id in same[scope, text] if topic is None or id == topic.id]:
            outcomes.append({"status": "duplicate", "id": twins[-1]})
            continue
        if topic:
            before = scope, topic.text.strip()
            same[before] = [id for id in same[before] if id != topic.id]
            line = memories.next_version(db, topic, **item)
        else:
            line = memories.first_version(**item)
        unsaved.append(line)
        same[scope, text].append(line.id)
        outcomes.append(
            {"status": "stored", "id": line.id, "scope": scope, "category": line.category}
        )
    memories.save(db, unsaved)
    return outcomes


def _delete(db: Connection, ids: list[str], ctx: Context) -> list[str]:
    found = memories.by_id(db, ids, ctx.profile.memory.scopes)
    now = times.iso(times.now())
    memories.save(db, [memories.next_version(db, row, deleted_at=now) for row in found.values()])
    return [id for id in ids if id in found]


def _not_found(memory_id: str) -> ToolError:
    return ToolError("NOT_FOUND", f"You have no memory '{memory_id[:80]}'. 'search' gives ids.")
