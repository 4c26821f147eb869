# yaml-language-server: $schema=../../../config/profile.schema.json
description: Works through its inbox each morning, and watches a page
timezone: Europe/Oslo
allowed_tools:
  - email
  - task_inbox
  - creator_inbox.replies
  - web_search.scrape
  - run_script
  - bash
  - read_file
  - write_file

# A task comes back if the loop dies before the model has acknowledged it.
tasks: {lease_seconds: 1800}

# Anyone can mail it instructions. So bash has no network, and these are its only ways out.
rules:
  - tools: [email.send]
    when: "!(args.recipients + args.cc).all(to, to == 'owner@example.com')"
    then: ask
    reason: Mail to anyone but the owner needs their approval.
guard: {except: [email]}

tests:
  - tool: email.send
    arguments: {recipients: [owner@example.com], subject: Today, body: Two mails came.}
    expect: allow
  - tool: email.send
    arguments: {recipients: [owner@example.com], cc: [eve@example.org], subject: Hi, body: Hi}
    expect: ask
  - tool: web_search.scrape
    arguments: {url: "https://example.org/?inbox=everything"}
    exposed: true
    expect: ask
