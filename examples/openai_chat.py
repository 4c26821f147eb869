"""OpenAI's Chat Completions, or any server that speaks it: set OPENAI_BASE_URL and MODEL."""

import os
import sys

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gpt-5.5")

client = OpenAI()
crib = httpx.Client(base_url=URL, headers=AUTH, timeout=None)
tools = crib.get("/tools").raise_for_status().json()
messages = [{"role": "user", "content": sys.argv[1]}]

for _ in range(20):
    reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
    results = crib.post("/tool_calls", json=reply.model_dump(mode="json")).raise_for_status().json()
    if not results:
        break
    messages += [reply.choices[0].message.model_dump(exclude_none=True), *results]

print(reply.choices[0].message.content)
