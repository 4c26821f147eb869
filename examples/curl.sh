#!/bin/sh
# Toolcrib with no model and no library.
set -eu

crib() {
  path=$1
  shift
  curl -sS --fail-with-body -w '\n' -H "Authorization: Bearer $TOOLCRIB_KEY" \
    "${TOOLCRIB_URL:-http://127.0.0.1:8000}/profiles/assistant/$path" "$@"
}

# A definition.
crib 'tools/echo?format=anthropic'

# A call. With this header, a repeat gets the first reply and runs nothing.
crib tools/memory -H 'Idempotency-Key: kettle' -d '{"action": "add", "text": "The kettle is blue."}'
crib tools/memory -d '{"action": "search", "query": "kettle"}'

# A tool that the profile does not allow. The status is 200: the denial is for the model to read.
crib tools/bash -d '{"command": "ls"}'

# A model's whole turn.
crib tool_calls -d '{"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function",
  "function": {"name": "echo", "arguments": "{\"message\": \"hello\"}"}}]}'
