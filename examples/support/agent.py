"""A support agent on Pydantic AI. It exits while a call waits for approval, and resumes later.

python agent.py CUSTOMER CHAT "What the customer says"
python agent.py CUSTOMER CHAT                             # resume a paused chat
"""

import hashlib
import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    ModelMessagesTypeAdapter,
    ToolDefinition,
)

customer, chat, *said = sys.argv[1:]
crib = httpx.Client(
    base_url=os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/support",
    headers={
        "Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}",
        # In a real application these come from your own login, and never from the model.
        "Toolcrib-User": quote(customer),
        "Toolcrib-Conversation": quote(chat),
    },
    timeout=None,
)
chat_id = hashlib.sha256(json.dumps([customer, chat]).encode()).hexdigest()[:16]
saved = Path(os.getenv("CHATS", "chats")) / f"{chat_id}.json"

# External tools hand each turn to us whole, so Toolcrib can stop it at a held call.
tools = [
    ToolDefinition(
        name=each["name"],
        description=each["description"],
        parameters_json_schema=each["input_schema"],
    )
    for each in crib.get("/tools", params={"format": "anthropic"}).raise_for_status().json()
]
agent = Agent(
    os.getenv("MODEL", "openai:gpt-5.5"),
    instructions="You are a shop's support agent. Confirm each refund by mail.",
    toolsets=[ExternalToolset(tools)],
    output_type=[str, DeferredToolRequests],
)


def think(messages, text=None, results=None):
    run = agent.run_sync(text, message_history=messages, deferred_tool_results=results)
    saved.parent.mkdir(exist_ok=True)
    saved.write_bytes(run.all_messages_json())
    return run.all_messages()


def act(calls, step):
    """The turn's results, or None while one of its calls waits for a person."""
    turn = [
        {"id": each.tool_call_id, "type": "function"}
        | {"function": {"name": each.tool_name, "arguments": each.args_as_json_str()}}
        for each in calls
    ]
    # With the same key again, what has run is not repeated, and what was skipped runs now.
    key = {"Idempotency-Key": f"{chat_id}-{step}"}
    replies = crib.post("/tool_calls", json=turn, headers=key).raise_for_status().json()
    results = {each["tool_call_id"]: each["content"] for each in replies}
    is_held = any(text.startswith('{"status":"pending_approval"') for text in results.values())
    return None if is_held else DeferredToolResults(calls=results)


def finish(messages):
    while messages and (calls := messages[-1].tool_calls):
        if (results := act(calls, step=len(messages))) is None:
            sys.exit("Paused: a person must approve a call. Run this again once they have.")
        messages = think(messages, results=results)
    return messages


messages = finish(
    ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else []
)
for text in said:
    crib.post("/said", json={"text": text}).raise_for_status()
    messages = finish(think(messages, text))
print(messages[-1].text if messages else "Say something first.")
