"""Google's Gemini Interactions API."""

import os
import sys

import httpx
from google import genai

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gemini-3.5-flash")
FORMAT = {"format": "gemini-interactions"}

client = genai.Client()
crib = httpx.Client(base_url=URL, headers=AUTH, params=FORMAT, timeout=None)
tools = crib.get("/tools").raise_for_status().json()
request = {"input": sys.argv[1]}

for _ in range(20):
    reply = client.interactions.create(model=MODEL, tools=tools, **request)
    results = crib.post("/tool_calls", json=reply.model_dump(mode="json")).raise_for_status().json()
    if not results:
        break
    request = {"input": results, "previous_interaction_id": reply.id}

print(reply.output_text)
