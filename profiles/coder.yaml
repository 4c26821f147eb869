# yaml-language-server: $schema=../config/profile.schema.json
description: Reads, edits and runs code in a sandbox
allowed_tools:
  - bash
  - bash_job
  - list_files
  - read_file
  - write_file
  - edit_file
  - search_files
  - read_skills
  - task_inbox
  - memory
  - echo
  - runtime_info
tasks:
  lease_seconds: 900
workspace:
  # root: ~/code/shop    # the default is workspaces/coder
  network: false         # or the hosts that commands may reach: [pypi.org, files.pythonhosted.org]
# toolcrib test
tests:
  - {tool: bash, arguments: {command: ls}, expect: allow}
  - {tool: web_search.scrape, arguments: {url: "https://example.com"}, expect: deny}
