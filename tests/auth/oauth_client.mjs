// The TypeScript SDK's own OAuth flow. It prints the consent page's URL, reads the URL that the
// browser was sent back to, and prints what a call of echo gives.
import { createInterface } from "node:readline/promises";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, redirectUrl] = process.argv.slice(2);
const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  redirectToAuthorization: (page) => console.log(page.href),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = new Client({ name: "test", version: "1" });

const first = transport();
await client.connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
const back = await createInterface({ input: process.stdin }).question("");
await first.finishAuth(new URL(back).searchParams.get("code"));
saved.tokens.access_token = "lapsed"; // so that it must refresh too
await client.connect(transport());
const result = await client.callTool({ name: "echo", arguments: { message: "hello" } });
console.log(result.content[0].text);
process.exit(0);
