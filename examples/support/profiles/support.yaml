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
    when: args.amount > 100
    then: ask
    reason: Refunds above $100 need a person.
  - tools: [email.send]
    when: exposed && !(vouched(args.recipients) && vouched(args.cc))
    then: ask
    reason: The customer did not give this address.
  - tools: [web_search.scrape]
    when: exposed && !seen(args.url)
    then: deny
    reason: Open only links that you were given, exactly as they stand.
# Only our own systems write an account. An order's note may come from anyone.
trusted_tools: [billing.account]
