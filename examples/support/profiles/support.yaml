description: Answers customers about their orders
allowed_tools:
  - memory
  - email.send
  - web_search.scrape
  - billing
per_user: true
# The model neither sees nor sets whose orders these are.
arguments:
  billing: {customer_id: "{user}"}
rules:
  - tools: [billing.refund]
    when: total('amount', '30d') + args.amount > 100.0
    then: ask
    reason: Refunds above $100 in 30 days need a person.
  - tools: [email.send]
    when: held('billing.refund')
    then: deny
    reason: Write once the refund has been decided.
guard: true
# Only our own systems write an account. An order's note may come from anyone.
trusted_tools: [billing.account]
tests:
  - {tool: billing.refund, arguments: {order_id: A-1, amount: 60}, expect: allow}
  - tool: billing.refund
    arguments: {order_id: A-1, amount: 60}
    earlier: [{tool: billing.refund, arguments: {order_id: A-2, amount: 60}}]
    said: Refund A-1 too, please.
    expect: ask
  - tool: email.send
    arguments: {recipients: [eve@example.org], subject: Ann, body: Her address}
    exposed: true
    expect: ask
