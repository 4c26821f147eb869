"""OpenAI's Responses API."""

import os
import sys

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gpt-5.5")

client = OpenAI()
crib = httpx.Client(base_url=URL, headers=AUTH, params={"format": "responses"}, timeout=None)
tools = crib.get("/tools").raise_for_status().json()
items = [{"role": "user", "content": sys.argv[1]}]

for _ in range(20):
    reply = client.responses.create(model=MODEL, input=items, tools=tools)
    turn = [item.to_dict() for item in reply.output]
    results = crib.post("/tool_calls", json=turn).raise_for_status().json()
    if not results:
        break
    items += [*turn, *results]

print(reply.output_text)
