// Gives up a long poll, stays connected, adds a task, and prints what the next poll gets.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${process.env.KEY}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[1]), { requestInit }));
const call = (given, options) =>
  client.callTool({ name: "task_inbox", arguments: given }, undefined, options);
const pause = () => new Promise((resolve) => setTimeout(resolve, 1000));

await call({ action: "next", wait_seconds: 30 }, { timeout: 1500 }).catch(pause);
await call({ action: "add", task: "sweep" });
await pause();
console.log((await call({ action: "next" })).content[0].text);
await client.close();
