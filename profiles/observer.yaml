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
