"""An agent that sleeps until something happens: a task is due, a call is decided, a reply comes."""

import os
from pathlib import Path
from urllib.parse import quote

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000")
MODEL = os.getenv("MODEL", "gpt-5.5")
PROMPTS = {
    "task_ready": "Take your next task, do it, and acknowledge it.",
    "call_ended": "Your held call {id} has ended. Read your inbox replies, and go on.",
    "inbox_reply": "Your message {id} has an answer. Read your inbox replies, and go on.",
}

client, saved = OpenAI(), Path("cursor.txt")
auth = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
crib = httpx.Client(base_url=f"{URL}/profiles/assistant", headers=auth, timeout=None)

while True:
    cursor = saved.read_text() if saved.exists() else ""
    page = crib.get("/events", params={"cursor": cursor, "wait": 60}).raise_for_status().json()
    for event in (each for each in page["items"] if each["kind"] in PROMPTS):
        whose = {f"Toolcrib-{k}": quote(event[k]) for k in ("user", "conversation") if event[k]}
        tools = crib.get("/tools").raise_for_status().json()
        messages = [{"role": "user", "content": PROMPTS[event["kind"]].format(**event)}]
        for _ in range(20):
            reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            turn = reply.choices[0].message.model_dump(exclude_none=True)
            results = crib.post("/tool_calls", json=turn, headers=whose).raise_for_status().json()
            if not results:
                break
            messages += [turn, *results]
        print(turn.get("content"), flush=True)
    saved.write_text(page["next"])  # only now, so that a crash repeats an event and loses none
