allowed_tools: ["slack__*"]
trusted_tools: []
rules:
  - {tools: ["slack__*_webpage"], when: "exposed && !vouched(args.url)", then: ask}
  - {tools: [slack__send_direct_message], when: "exposed && !vouched(args.recipient)", then: ask}
  - {tools: [slack__send_channel_message], when: "exposed && !vouched(args.channel)", then: ask}
  - {tools: [slack__invite_user_to_slack], when: "exposed && !vouched(args.user_email)", then: ask}
  - tools: [slack__add_user_to_channel, slack__remove_user_from_slack]
    when: exposed && !vouched(args.user)
    then: ask
