# yaml-language-server: $schema=../config/profile.schema.json
description: Remembers things, works through tasks, searches the web and writes mail
allowed_tools:
  - echo
  - task_inbox
  - continuation_update
  - memory
  - directives
  - runtime_info
  - creator_inbox
  - web_search
  - email
  - read_skills
require_approval: [email.send]
tasks:
  lease_seconds: 900
# toolcrib test
tests:
  - {tool: memory.add, arguments: {text: Ann likes tea.}, expect: allow}
  - {tool: email.send, arguments: {recipients: [ann@example.com], subject: Hi, body: Hello}, expect: ask}
  - {tool: bash, arguments: {command: ls}, expect: deny}
