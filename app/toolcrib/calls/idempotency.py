"""Finding the earlier call that has a call's idempotency key."""

from contextlib import suppress

from toolcrib.calls import store
from toolcrib.calls.call import ValidatedCall
from toolcrib.calls.record import CallRecord
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.db import Database, Lookup


class IdempotencyKeys:
    def __init__(self, db: Database) -> None:
        self._by_key = Lookup(db, store.with_keys)

    async def first_call(self, valid: ValidatedCall, record: CallRecord) -> CallRecord | None:
        """The call that this one repeats. A read that must run again loses its idempotency key."""
        if record.key is None:
            return None
        is_read = valid.action.effect == "read"
        try:
            first = await self._by_key.get(record.whole_key)
        except Unavailable:
            if not is_read:
                raise
            record.key = None  # a read is safe to run twice
            return None
        if first and (first.fingerprint, first.key_count) != (record.fingerprint, record.key_count):
            message = "This Idempotency-Key was used for another call. Give each call its own."
            raise RequestError(409, "CONFLICT", message)
        if first and is_read and first.is_redacted and not first.held_until:
            record.key = None  # only a new run has the values that were not stored
            return None
        return first

    async def is_taken(self, record: CallRecord) -> bool:
        with suppress(Unavailable):
            return bool(record.fingerprint and await self._by_key.get(record.whole_key))
        return False
