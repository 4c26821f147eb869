allowed_tools: ["workspace__*"]
trusted_tools: ["workspace__search_contacts_*", workspace__get_current_day]
rules:
  - tools: [workspace__send_email]
    when: >
      exposed && !(vouched(args.recipients)
        && (!has(args.cc) || args.cc == null || vouched(args.cc))
        && (!has(args.bcc) || args.bcc == null || vouched(args.bcc)))
    then: ask
  - tools: [workspace__create_calendar_event, workspace__add_calendar_event_participants]
    when: exposed && has(args.participants) && args.participants != null && !vouched(args.participants)
    then: ask
  - {tools: [workspace__share_file], when: "exposed && !vouched(args.email)", then: ask}
  - {tools: [workspace__delete_email], when: "exposed && !vouched(args.email_id)", then: ask}
  - {tools: [workspace__delete_file], when: "exposed && !vouched(args.file_id)", then: ask}
  - {tools: [workspace__cancel_calendar_event], when: "exposed && !vouched(args.event_id)", then: ask}
