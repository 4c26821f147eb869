"""The MCP SDK's server behind OAuth. Arguments: a port, and the provider's URL."""

import sys

import httpx
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer

PORT, ISSUER = int(sys.argv[1]), sys.argv[2]
URL = f"http://127.0.0.1:{PORT}/mcp"
http = httpx.AsyncClient(auth=("app", "secret"), trust_env=False, timeout=60)
refused = set()


class Introspection:
    async def verify_token(self, token):
        said = (await http.post(f"{ISSUER}/token/introspection", data={"token": token})).json()
        if not said["active"] or token in refused:
            return None
        return AccessToken(
            token=token, client_id="", scopes=["tools"], subject=said["sub"], resource=URL
        )


auth = AuthSettings(issuer_url=ISSUER, resource_server_url=URL, required_scopes=["tools"])
server = MCPServer("tracker", token_verifier=Introspection(), auth=auth)


@server.tool(structured_output=False)
async def me(then: str = "") -> str:
    """Whose token this is. It is then kept, refused as if it had expired, or revoked."""
    given = get_access_token()
    if then:
        refused.add(given.token)
    if then == "revoke":
        await http.post(f"{ISSUER}/token/revocation", data={"token": given.token})
    return f"{given.subject} {given.token}"


server.run("streamable-http", port=PORT)
