"""OAuth logins to mounted servers, kept in the database. Slow to import: it loads the SDK."""

from mcp.client import oauth

from toolcrib.db import Database
from toolcrib.sources.mcp import store
from toolcrib.sources.settings import ServerSettings


def login_of(settings: ServerSettings, db: Database) -> oauth.UserAuth:
    """The service's one login to this URL. The SDK lets one process at a time refresh it."""
    given, client = settings.oauth, None
    if given.client_id and given.issuer:
        client = oauth.RegisteredClient(
            issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
        )
    own = oauth.ServerSettings(
        client=client,
        issuer=given.issuer,
        scopes=given.scopes,
        redirect_uri=given.redirect_uri,
        allow_fixed_redirect_uri=given.redirect_uri is not None,
    )
    app = oauth.OAuthApp("Toolcrib", store=_Store(db), server_settings={settings.url: own})
    return app.auth(settings.url, user_id="toolcrib")


class _Store:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await self._db.read(store.get, f"login/{key}")

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await self._db.write(store.compare_and_set, f"login/{key}", expected, value, ttl)
