"""API keys. Only a key's hash is kept."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, Connection, bindparam, select, tuple_

from toolcrib.auth import audit, users
from toolcrib.auth.identity import Identity, Kind, Role
from toolcrib.core import times
from toolcrib.core.caller import NAME_CHARS, is_unfilled
from toolcrib.core.profiles import Profiles
from toolcrib.db import lock
from toolcrib.db.paging import Page, page_of, read_cursor
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import deleted_profiles, keys, tasks
from toolcrib.toolkit.tool import NotBlank

EXPIRED_KEPT = times.DAY
"""For this long a key is refused as expired, and not as unknown."""
Name = Annotated[str, Field(max_length=100), NotBlank]
_NAMED_KINDS: list[Kind] = ["profile", "operator", "approver", "auditor"]
_BY_DIGESTS = select(keys).where(keys.c.digest.in_(bindparam("digests", expanding=True)))
_LISTED = (
    select(keys).where(keys.c.kind != "oauth").order_by(keys.c.created_at.desc(), keys.c.id.desc())
)


class NewKey(BaseModel):
    """A request for a key, from the API, the console or the command line."""

    model_config = ConfigDict(extra="forbid")

    profile: str | None = None
    user: str | None = Field(
        None, max_length=NAME_CHARS, description="With `profile`: the one user that it acts for."
    )
    group: str | None = Field(None, max_length=NAME_CHARS, description="With `user`: their group.")
    operator: Name | None = None
    approver: Name | None = Field(None, description="It reaches approvals and the inbox only.")
    profiles: list[str] | None = Field(
        None, min_length=1, description="With `approver`: whose calls it decides. Default: all."
    )
    roles: list[Role] = Field([], description="With `approver`: what rules may name in `by`.")
    auditor: Name | None = Field(None, description="It reads the calls and the audit only.")
    metrics: bool = False
    expires_in: float | None = Field(None, gt=0, le=100 * 365 * 86_400, description="Seconds.")
    label: str | None = Field(None, max_length=200)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._names()) != 1:
            raise ValueError("Give one of: a profile, operator, approver, auditor or metrics")
        if "user" in self.model_fields_set:
            # A null from a caller's slip must not become a key that can name every user.
            if is_unfilled(self.user or ""):
                raise ValueError("user is empty. Name one, or leave it out for a profile's key")
            if not self.profile:
                raise ValueError("A user's key needs a profile")
        if self.group is not None and (is_unfilled(self.group) or not self.user):
            raise ValueError("group must be an id, and only a user's key takes one")
        if (self.profiles or self.roles) and not self.approver:
            raise ValueError("Only an approver's key takes a list of profiles, or roles")
        return self

    def check(self, known: Profiles) -> None:
        """Raises if a profile that it names is missing or broken."""
        for profile in [self.profile] if self.profile else self.profiles or []:
            known.get(profile, suggest=True)

    def create(self, db: Connection, by: Identity) -> dict[str, Any]:
        [(kind, name)] = self._names().items()
        columns: dict[str, Any] = {"user_id": self.user, "group_id": self.group}
        columns |= {
            "profiles": self.profiles,
            "roles": self.roles or None,
            "label": self.label or None,
        }
        made = create(
            db, "user" if self.user else kind, name, expires_in=self.expires_in, **columns
        )
        _record(db, by, "key.created", made)
        return made

    def _names(self) -> dict[Kind, str]:
        """The key's name, for each kind that is asked for."""
        given = {kind: getattr(self, kind) for kind in _NAMED_KINDS}
        given["metrics"] = self.metrics and "metrics"
        return {kind: name for kind, name in given.items() if name}


def generate() -> str:
    return f"tc_{secrets.token_hex(4)}_{secrets.token_urlsafe(32)}"


def hashed(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def create(
    db: Connection, kind: Kind, name: str, *, expires_in: float | None = None, **columns: Any
) -> dict[str, Any]:
    """Store a new key. The result is the only place where the key itself is seen."""
    key, now = generate(), times.now()
    while db.scalar(select(keys.c.id).where(keys.c.id == key.split("_")[1])):
        key = generate()  # among 100,000 keys, two are likely to draw the same id
    values = {"id": key.split("_")[1], "kind": kind, "name": name, "digest": hashed(key)}
    expires_at = None if expires_in is None else now + int(expires_in * times.SECOND)
    new = {**values, **columns, "created_at": now, "expires_at": expires_at}
    row = db.execute(keys.insert().returning(keys), new).one()
    if row.user_id is not None:
        users.note(db, [row.user_id])
    return {**view(row), "key": key}


def stored_id(db: Connection, key_id: str | None) -> str | None:
    """A caller's `key`, if it is a stored one, and no issuer or the home's own operator key."""
    return key_id if db.scalar(select(keys.c.id).filter_by(id=key_id)) else None


def has_lapsed(db: Connection, key_id: str | None, profile: str, since: int) -> bool:
    """Whether a stored key was revoked or has expired, or the profile was deleted since then."""
    if (db.scalar(select(deleted_profiles.c.deleted_at).filter_by(profile=profile)) or 0) > since:
        return True
    is_valid = keys.c.expires_at.is_(None) | (keys.c.expires_at > times.now())
    valid = select(keys.c.id).where(keys.c.id == key_id, is_valid)
    return key_id is not None and db.scalar(valid) is None


def revoke(db: Connection, key_id: str, by: Identity) -> bool:
    row = db.execute(select(keys).filter_by(id=key_id)).first()
    if row is None or not revoke_where(db, keys.c.id == key_id):
        return False
    _record(db, by, "key.revoked", view(row))
    return True


def _record(db: Connection, by: Identity, act: str, key: dict[str, Any]) -> None:
    profile = key["name"] if key["kind"] in ("profile", "user") else None
    about = ("kind", "name", "group", "profiles", "roles", "label", "expires_at")
    details = {name: key[name] for name in about if key[name]}
    audit.record(db, by, act, key["id"], profile=profile, user=key["user"], **details)


def revoke_where(db: Connection, condition: ColumnElement[bool]) -> int:
    # Each script that they have scheduled falls due, and so finds that it is cancelled.
    theirs = tasks.c.key_id.in_(select(keys.c.id).where(condition)) & tasks.c.call_id.is_(None)
    db.execute(tasks.update().where(theirs, tasks.c.status == "scheduled").values(call_id=""))
    return db.execute(keys.delete().where(condition)).rowcount


def find(db: Connection, digests: Sequence[str]) -> dict[str, AnyRow]:
    return {row.digest: row for row in db.execute(_BY_DIGESTS, {"digests": digests}).all()}


def profiles_of(key: AnyRow) -> Sequence[str] | None:
    """The profiles that a key is limited to."""
    return [key.name] if key.kind in ("profile", "user", "oauth") else key.profiles


def profiles_with_keys(db: Connection) -> set[str]:
    rows = db.execute(select(keys.c.kind, keys.c.name, keys.c.profiles).distinct())
    return {profile for row in rows for profile in profiles_of(row) or ()}


def suspend(db: Connection, profile: str) -> None:
    """Keep the keys made until now from any later profile of this name."""
    lock(db, f"suspension/{profile}")
    reinstate(db, profile)
    db.execute(deleted_profiles.insert(), {"profile": profile, "deleted_at": times.now()})


def reinstate(db: Connection, profile: str) -> bool:
    """Undo `suspend`. False if there was nothing to undo."""
    return db.execute(deleted_profiles.delete().filter_by(profile=profile)).rowcount > 0


def suspensions(db: Connection) -> dict[str, int]:
    """When each deleted profile was found missing."""
    return {row.profile: row.deleted_at for row in db.execute(select(deleted_profiles))}


def mark_used(db: Connection, digests: Sequence[str], at: int) -> None:
    db.execute(keys.update().where(keys.c.digest.in_(digests)).values(last_used_at=at))


def prune(db: Connection, limit: int) -> int:
    """Delete up to `limit` keys that expired a while ago."""
    expired = select(keys.c.id).where(keys.c.expires_at < times.now() - EXPIRED_KEPT).limit(limit)
    return revoke_where(db, keys.c.id.in_(expired.correlate(None)))


def every(db: Connection, *, users: bool = True) -> Rows:
    """All keys, newest first. Users' keys may be very many, so they can be left out."""
    return db.execute(_LISTED if users else _LISTED.where(keys.c.user_id.is_(None))).all()


def page(
    db: Connection,
    cursor: str | None,
    limit: int,
    profile: str | None = None,
    user: str | None = None,
    group: str | None = None,
) -> Page:
    query = _LISTED.limit(limit + 1)
    if cursor is not None:
        at, _, key_id = cursor.partition("_")
        query = query.where(tuple_(keys.c.created_at, keys.c.id) < (*read_cursor(at, 1), key_id))
    if profile is not None:
        query = query.where(keys.c.kind.in_(["profile", "user"]), keys.c.name == profile)
    if user is not None:
        query = query.where(keys.c.user_id == user)
    if group is not None:
        query = query.where(keys.c.group_id == group)
    return page_of(db.execute(query).all(), limit, view, lambda row: f"{row.created_at}_{row.id}")


def view(row: AnyRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "kind": row.kind,
        "name": row.name,
        "user": row.user_id,
        "group": row.group_id,
        "profiles": row.profiles,
        "roles": row.roles or [],
        "label": row.label,
        "created_at": times.iso(row.created_at),
        "expires_at": times.iso(row.expires_at),
        "last_used_at": times.iso(row.last_used_at),
    }
