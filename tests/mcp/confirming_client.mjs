// Calls echo twice. Its user accepts the first call and declines the second. Prints both results.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, ({ params }) =>
  params.message.includes("first") ? { action: "accept", content: {} } : { action: "decline" },
);
const requestInit = { headers: { Authorization: process.env.AUTHORIZATION } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[1]), { requestInit }));
for (const message of ["first", "second"]) {
  console.log((await client.callTool({ name: "echo", arguments: { message } })).content[0].text);
}
await client.close();
