# yaml-language-server: $schema=../../../config/profile.schema.json
description: Answers customers about their orders
per_user: true
allowed_tools:
  - memory
  - "shop__*"
  - email.send
  - email.read
  - creator_inbox.replies

# Each customer has their own notes, and reads their own organisation's documents.
memory:
  folders: {"org/{group}": "knowledge/{group}"}

rules:
  - tools: [shop__refund]
    when: total('amount', '30d') + double(args.amount) > 200.0
    then: ask
    by: leads
    reason: Refunds past 200 in 30 days need a lead.
  - tools: [shop__cancel_order]
    then: ask
    by: user
    reason: A cancellation cannot be undone.
  - tools: [email.send]
    when: "!(args.recipients + args.cc).all(to, to == claims.email.lowerAscii())"
    then: deny
    reason: Write only to the customer's own address.

tests:
  - {tool: shop__refund, arguments: {order_id: A-1, amount: 200}, expect: allow}
  - tool: shop__refund
    arguments: {order_id: A-1, amount: 60}
    user: ann
    earlier: [{tool: shop__refund, arguments: {order_id: A-2, amount: 150}}]
    expect: ask
  - tool: shop__refund
    arguments: {order_id: A-1, amount: 60}
    user: ann
    earlier: [{tool: shop__refund, arguments: {order_id: B-1, amount: 150}, user: bo}]
    expect: allow
  - {tool: shop__cancel_order, arguments: {order_id: A-1}, expect: ask}
  - tool: email.send
    arguments: {recipients: [ann@acme.example], subject: Your order, body: It has left.}
    claims: {email: Ann@acme.example}
    expect: allow
  - tool: email.send
    arguments: {recipients: [bo@globex.example], subject: Your order, body: It has left.}
    claims: {email: ann@acme.example}
    expect: deny
