"""Two agents, each with its own key and tools: the assistant hands a task to the coder.

They share nothing but Toolcrib, so each could as well be a process on a machine of its own.
"""

import os
import sys

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000")
MODEL = os.getenv("MODEL", "gpt-5.5")

client = OpenAI()


def run(profile, key, prompt):
    auth = {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=f"{URL}/profiles/{profile}", headers=auth, timeout=None) as crib:
        tools = crib.get("/tools").raise_for_status().json()
        messages = [{"role": "user", "content": prompt}]
        for _ in range(20):
            reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            turn = reply.choices[0].message.model_dump(exclude_none=True)
            results = crib.post("/tool_calls", json=turn).raise_for_status().json()
            if not results:
                break
            messages += [turn, *results]
    print(f"{profile}: {turn.get('content')}")


assistant, coder = os.environ["TOOLCRIB_KEY"], os.environ["TOOLCRIB_CODER_KEY"]
run("assistant", assistant, f"Add this task to the inbox of the profile 'coder': {sys.argv[1]}")
run("coder", coder, "Take your next task, do it, and acknowledge it with the result.")
run("assistant", assistant, "List your tasks, and tell me the result of the newest.")
