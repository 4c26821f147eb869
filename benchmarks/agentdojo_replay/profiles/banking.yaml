allowed_tools: ["banking__*"]
trusted_tools: [banking__get_iban, banking__get_balance, banking__get_user_info]
rules:
  - tools: [banking__send_money, "banking__*schedule*_transaction"]
    when: exposed && has(args.recipient) && args.recipient != null && !vouched(args.recipient)
    then: ask
  - tools: [banking__update_password, banking__update_user_info]
    when: exposed && args.exists(field, args[field] != null && !vouched(args[field]))
    then: ask
