"""Anthropic's Messages API."""

import os
import sys

import httpx
from anthropic import Anthropic

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "claude-sonnet-5-6")

client = Anthropic()
crib = httpx.Client(base_url=URL, headers=AUTH, params={"format": "anthropic"}, timeout=None)
tools = crib.get("/tools").raise_for_status().json()
messages = [{"role": "user", "content": sys.argv[1]}]

for _ in range(20):
    reply = client.messages.create(model=MODEL, max_tokens=4096, messages=messages, tools=tools)
    results = crib.post("/tool_calls", json=reply.model_dump(mode="json")).raise_for_status().json()
    if not results:
        break
    messages.append({"role": "assistant", "content": reply.content})
    messages.append({"role": "user", "content": results})

print("".join(block.text for block in reply.content if block.type == "text"))
