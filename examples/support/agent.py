"""One customer's chat. It holds no key but their token: python agent.py [CHAT]"""

import json
import os
import sys
from pathlib import Path
from uuid import uuid4

import httpx
from openai import OpenAI

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/support"
MODEL = os.getenv("MODEL", "gpt-5.5")
INSTRUCTIONS = """You are a shop's support agent. Search your memory for the customer's notes and
their organisation's terms before you answer. Say so when a call waits for approval."""
PROMPTS = {
    "call_ended": "Your held call {id} has ended. Read your inbox replies, and tell me how.",
    "mail_received": "Your mail has a reply, with the message_id {id}. Read it, and go on here.",
}

client = OpenAI()


class Chat:
    def __init__(self, token, id, messages=(), cursor=""):
        headers = {"Authorization": f"Bearer {token}", "Toolcrib-Conversation": id}
        self.crib = httpx.Client(base_url=URL, headers=headers, timeout=None)
        self.id, self.cursor = id, cursor
        self.messages = list(messages) or [{"role": "system", "content": INSTRUCTIONS}]

    def call(self, method, path, **options):
        return self.crib.request(method, path, **options).raise_for_status().json()

    def answer(self, text):
        tools = self.call("GET", "/tools")
        self.messages.append({"role": "user", "content": text})
        for _ in range(20):
            reply = client.chat.completions.create(model=MODEL, messages=self.messages, tools=tools)
            results = self.call("POST", "/tool_calls", json=reply.model_dump(mode="json"))
            self.messages += [reply.choices[0].message.model_dump(exclude_none=True), *results]
            if not results:
                break
        return reply.choices[0].message.content

    def news(self, confirm):
        """Yield the answer to each decision and mail. `confirm` asks the customer."""
        while (page := self.call("GET", "/events", params={"cursor": self.cursor}))["items"]:
            for event in (each for each in page["items"] if each["conversation"] == self.id):
                path = f"/calls/{event['id']}"
                if event["kind"] in PROMPTS:
                    yield self.answer(PROMPTS[event["kind"]].format(**event))
                elif event["kind"] == "call_held" and (
                    asked := self.call("GET", path).get("confirm")
                ):
                    decision = f"approve?shown={asked['shown']}" if confirm(asked) else "reject"
                    self.call("POST", f"{path}/{decision}")
            self.cursor = page["next"]


def confirm(asked):
    return input(f"Confirm {asked['tool']} {json.dumps(asked['arguments'])}? [y/N] ") == "y"


if __name__ == "__main__":
    id = sys.argv[1] if sys.argv[1:] else uuid4().hex
    saved = Path("chats", f"{id}.json")
    saved.parent.mkdir(exist_ok=True)
    earlier = json.loads(saved.read_text()) if saved.exists() else {}
    chat = Chat(os.environ["CUSTOMER_TOKEN"], id, **earlier)
    print(f"Chat {id}. An empty line looks for news.")
    for line in sys.stdin:
        if line.strip():
            print(chat.answer(line.strip()))
        for answer in chat.news(confirm):
            print(answer)
        saved.write_text(json.dumps({"messages": chat.messages, "cursor": chat.cursor}))
