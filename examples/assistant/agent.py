"""An assistant that sleeps until a task is due or a held call is decided.

python agent.py                   # the loop
python agent.py "Every day at…"   # tell it something
"""

import os
import sys
from pathlib import Path
from uuid import uuid4

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gpt-5.5")
INSTRUCTIONS = """You are an assistant. You reach your owner by mail, as "user". Schedule a task for
what they want done later, with a script if it watches a page. Draw charts with gnuplot."""
PROMPTS = {
    "task_ready": "Take your next task, do it, and acknowledge it.",
    "call_ended": "Your held call {id} has ended. Read your inbox replies, and go on.",
}

client = OpenAI()
crib = httpx.Client(base_url=URL, headers=AUTH, timeout=None)


def call(method, path, conversation=None, **options):
    headers = {"Toolcrib-Conversation": conversation} if conversation else {}
    return crib.request(method, path, headers=headers, **options).raise_for_status().json()


def work(prompt, conversation):
    tools = call("GET", "/tools")
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
    for _ in range(50):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        results = call("POST", "/tool_calls", conversation, json=reply.model_dump(mode="json"))
        if not results:
            break
        messages += [reply.choices[0].message.model_dump(exclude_none=True), *results]
    print(reply.choices[0].message.content, flush=True)


def loop(saved=Path("cursor.txt")):
    while True:
        cursor = saved.read_text() if saved.exists() else ""
        page = call("GET", "/events", params={"cursor": cursor, "wait": 60})
        for event in (each for each in page["items"] if each["kind"] in PROMPTS):
            work(PROMPTS[event["kind"]].format(**event), event["conversation"])
        saved.write_text(page["next"])  # only now, so that a crash repeats an event and loses none


if sys.argv[1:]:
    conversation = uuid4().hex
    call("POST", "/said", conversation, json={"text": sys.argv[1]})  # the guard trusts its links
    work(sys.argv[1], conversation)
else:
    loop()
