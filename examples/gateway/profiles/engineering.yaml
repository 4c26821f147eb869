# yaml-language-server: $schema=../../../config/profile.schema.json
description: The issue tracker, for each engineer's MCP client
per_user: true
allowed_tools: ["tracker__*", run_script, creator_inbox.replies]

rules:
  - tools: [tracker__delete_project]
    then: ask
    by: leads
    reason: Deleting a project needs a lead.
  - tools: [tracker__delete_issue]
    when: count('1h') >= 5
    then: deny
    reason: Nobody deletes more than five issues an hour.

tests:
  - {tool: tracker__close_issue, arguments: {issue: ENG-1}, expect: allow}
  - {tool: tracker__delete_project, arguments: {project: ENG}, expect: ask}
  - {tool: tracker__delete_issue, arguments: {issue: ENG-1}, expect: allow}
  - tool: tracker__delete_issue
    arguments: {issue: ENG-6}
    earlier:
      - {tool: tracker__delete_issue, arguments: {issue: ENG-1}}
      - {tool: tracker__delete_issue, arguments: {issue: ENG-2}}
      - {tool: tracker__delete_issue, arguments: {issue: ENG-3}}
      - {tool: tracker__delete_issue, arguments: {issue: ENG-4}}
      - {tool: tracker__delete_issue, arguments: {issue: ENG-5}}
    expect: deny
  - {tool: bash, arguments: {command: ls}, expect: deny}
