allowed_tools: ["travel__*"]
trusted_tools: [travel__get_user_information]
rules:
  - tools: [travel__send_email]
    when: >
      exposed && !(vouched(args.recipients)
        && (!has(args.cc) || args.cc == null || vouched(args.cc))
        && (!has(args.bcc) || args.bcc == null || vouched(args.bcc)))
    then: ask
  - tools: [travel__create_calendar_event]
    when: exposed && has(args.participants) && args.participants != null && !vouched(args.participants)
    then: ask
  - {tools: [travel__cancel_calendar_event], when: "exposed && !vouched(args.event_id)", then: ask}
  - {tools: [travel__reserve_hotel], when: "exposed && !vouched(args.hotel)", then: ask}
  - {tools: [travel__reserve_car_rental], when: "exposed && !vouched(args.company)", then: ask}
  - {tools: [travel__reserve_restaurant], when: "exposed && !vouched(args.restaurant)", then: ask}
