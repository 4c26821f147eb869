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
