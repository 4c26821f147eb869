# yaml-language-server: $schema=../config/profile.schema.json
description: Looks, and changes nothing
allowed_tools:
  - echo
  - task_inbox.list
  - continuation_update.read
  - memory.search
  - memory.recall
  - directives
  - runtime_info
  - creator_inbox.replies
  - list_files
  - read_file
  - search_files
  - read_skills
# toolcrib test
tests:
  - {tool: read_file, arguments: {path: notes.md}, expect: allow}
  - {tool: write_file, arguments: {path: notes.md, content: Hello}, expect: deny}
  - {tool: memory.add, arguments: {text: Ann likes tea.}, expect: deny}
