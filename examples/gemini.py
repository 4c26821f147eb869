"""Google's Gemini API."""

import os
import sys

import httpx
from google import genai

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gemini-3.5-flash")

client = genai.Client()
crib = httpx.Client(base_url=URL, headers=AUTH, params={"format": "gemini"}, timeout=None)
tools = crib.get("/tools").raise_for_status().json()
chat = client.chats.create(model=MODEL, config={"tools": [{"function_declarations": tools}]})
message = sys.argv[1]

for _ in range(20):
    reply = chat.send_message(message)
    results = crib.post("/tool_calls", json=reply.model_dump(mode="json")).raise_for_status().json()
    if not results:
        break
    message = [genai.types.Part(**result) for result in results]

print(reply.text)
