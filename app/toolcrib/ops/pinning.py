"""`toolcrib pin`: start the mounts, and write their tools to the lock file."""

from contextlib import AsyncExitStack

from toolcrib.auth import audit
from toolcrib.core.errors import ToolcribError, did_you_mean
from toolcrib.db.migrate import migrate
from toolcrib.service import Service
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.pins import changes, listing_of


async def pin(service: Service, only: str | None) -> None:
    """A mount that is down keeps its pins, and fails the command."""
    mounts = service.part(Mounts)
    service.settings.document()  # raises if it is broken, rather than unpin every mount
    entries, before = mounts.entries(), mounts.lock_file.read()
    if only not in (None, *entries):
        raise ToolcribError(f"No mount is called '{only}'.{did_you_mean(str(only), entries)}")
    pins, faults = {name: it for name, it in before.items() if only or name in entries}, []
    async with AsyncExitStack() as stack:
        stack.push_async_callback(service.db.close)
        migrate(service.db)
        await stack.enter_async_context(mounts.running())
        for name in [only] if only else entries:
            if mount := mounts.mounts.get(name):
                await mount.wait_for_check()
            if mount and mount.tools and not mount.fault:
                pins[name] = listing_of(mount)
                found = changes(before.get(name, {}), pins[name]).items()
                told = [f"{how} {', '.join(tools)}" for how, tools in found if tools]
                if told:
                    by = audit.at_command_line()
                    await service.db.write(audit.record, by, "tools.pinned", name, changes=told)
                print(f"{name}: {'; '.join(told) or 'no change'}")
            elif (state := mounts.state(name)).state != "disabled" or only:
                why = f"it is {state.state}. {state.fault or ''}"
                if mount and mount.is_up and mount.settings.is_personal:
                    why = "only a user can list its tools. Have one list them, and then pin again."
                faults.append(f"'{name}' is not pinned anew, as {why}")
    if pins != before:
        mounts.lock_file.write(pins)
    if faults:
        raise ToolcribError("\n".join(faults))
