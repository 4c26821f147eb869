"""What users do. All choose the same names, keys and texts, and sign what is theirs with a mark."""

from toolcrib.core.caller import user_folder

WORDS = ["garden", "invoice", "harbour", "violin", "pepper"]
FIRST = []
"""Steps that make one thing of each kind, for others to ask for."""
STEPS = []


def first(step):
    FIRST.append(step)
    return any_time(step)


def any_time(step):
    STEPS.append(step)
    return step


def signed(me):
    return f"{' '.join(me.random.sample(WORDS, 2))} {me.mark} {me.random.randrange(10**4)}"


def operator(me, path, **body):
    response = me.site.http.post(f"/operator/{path}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


@first
def remember(me):
    text = signed(me)
    me.made["memory"].append(me.call("memory.add", text=text)["id"])
    assert text in str(me.call("memory.search", query=text))


@any_time
def remember_what_all_do(me):
    me.call("memory.add", text="The garden gate is green.")
    me.call("memory.add", text=signed(me), tier="register", topic_id="address")
    me.call("memory.bulk_add", memories=[{"text": signed(me)}, {"text": "The violin is old."}])
    me.call("memory.search", query=me.random.choice(WORDS))
    me.call("memory.recall")


@any_time
def change_memories(me):
    for memory in (me.theirs["memory"], me.call("memory.add", text=signed(me))["id"]):
        me.call("memory.update", memory_id=memory, text=signed(me))
        me.call("memory.history", memory_id=memory)
        me.call("memory.add", text=signed(me), replaces=memory)
        me.call("memory.delete", memory_id=memory)
        me.call("memory.bulk_delete", memory_ids=[memory])
    me.call("memory.search", query="garden", scope="shared")
    assert me.call("memory.add", text=signed(me), scope="shared")["error"] == "PERMISSION_DENIED"


@first
def add_tasks(me):
    me.made["task"].append(me.call("task_inbox.add", task=signed(me))["id"])
    me.call("task_inbox.add", task=signed(me), in_seconds=9000)
    operator(me, "tasks", profile=me.profile, user=me.user, task=signed(me))


@any_time
def work_on_tasks(me):
    me.call("task_inbox.add", task=signed(me))
    taken = me.call("task_inbox.next")
    assert me.mark in str(taken)
    for task in (me.theirs["task"], taken["task"]["id"]):
        me.call("task_inbox.extend", task_id=task)
        me.call("task_inbox.fail", task_id=task, reason=signed(me), retry=True)
        me.call("task_inbox.list", task_id=task)
        me.call("task_inbox.cancel", task_id=task)
        me.call("task_inbox.ack", task_id=task, result=signed(me))
    me.call("task_inbox.list")


@any_time
def keep_notes(me):
    me.call("continuation_update.append", content=signed(me))
    me.call("continuation_update.replace_section", section="Now", content=signed(me))
    assert me.mark in str(me.call("continuation_update.read"))


@any_time
def write_to_the_operator(me):
    message = me.call("creator_inbox.send", subject="Help", body=signed(me))["id"]
    operator(me, f"inbox/{message}/reply", body=signed(me))
    assert me.mark in str(me.call("creator_inbox.replies"))
    me.request("GET", "events")


@first
def wait_for_approval(me):
    held = me.call("echo", message="hold")["call_id"]
    me.made["call"].append(held)
    assert me.call("echo", message="hold")["call_id"] == held
    assert me.request("GET", f"calls/{held}").json()["state"] == "pending_approval"
    assert operator(me, f"approvals/{held}/approve")["user"] == me.user
    assert me.request("GET", f"calls/{held}").json()["result"] == "hold"


@any_time
def decide_for_oneself(me):
    for decision, state in [("approve", "done"), ("reject", "rejected")]:
        theirs = me.request("POST", f"calls/{me.theirs['call']}/{decision}", me.by_key)
        assert theirs.status_code == 404
        held = me.by_header.call("echo", message="sure?")["call_id"]
        assert me.request("POST", f"calls/{held}/{decision}", me.by_key).json()["state"] == state


@any_time
def use_a_secret(me):
    me.request("PUT", "secrets/SHOP", json={"value": f"token-{me.mark}"})
    assert "SHOP" in me.request("GET", "secrets").text
    assert "error" not in me.call("shop__visit", mark=me.mark)
    me.request("DELETE", "secrets/SHOP")
    assert "error" in me.call("shop__visit", mark=me.mark)
    me.request("POST", "logins/shop", json={"url": "https://example.com/back"})


@any_time
def run_a_script(me):
    code = "[memory(action='recall'), read_file(path='notes.txt')]"
    assert me.mark in str(me.call("run_script", code=code))


@any_time
def repeat_a_key(me):
    headers = {"Idempotency-Key": f"key-{me.random.randrange(2)}"}
    body = {"action": "add", "text": f"Once {me.mark}"}
    assert me.request("POST", "tools/memory", json=body, headers=headers).json()["ok"]
    assert me.request("GET", f"calls/{me.theirs['call']}").status_code == 404


@any_time
def vouch_for_an_address(me):
    mine = f"{me.folder}@example.com"
    me.request("POST", "said", json={"text": f"Write to {mine}"})
    assert me.call("echo", message=mine) == mine
    refused = me.call("echo", message=f"{me.theirs['folder']}@example.com")
    assert refused["error"] == "PERMISSION_DENIED"


@first
def write_files(me):
    me.call("write_file", path="notes.txt", content=f"{signed(me)}\n", append=True)
    me.call("write_file", path="draft.txt", content="old")
    me.call("edit_file", path="draft.txt", old_text="old", new_text=signed(me))
    me.request("PUT", "files/upload.txt", content=signed(me))
    assert me.mark in me.request("GET", "files/upload.txt").text
    assert me.mark in str(me.call("read_file", path="notes.txt"))


@any_time
def look_at_files(me):
    theirs = f"../{me.theirs['folder']}"
    for folder in (".", "..", theirs, f"../{user_folder('nobody')}"):
        me.call("list_files", path=folder)
        me.call("search_files", pattern="garden|invoice|harbour", path=folder)
        me.call("read_file", path=f"{folder}/notes.txt")
    me.call("write_file", path=f"{theirs}/notes.txt", content=signed(me), append=True)
    for method in ("GET", "PUT", "DELETE"):
        me.request(method, f"files/{theirs.replace('..', '%2E%2E')}/upload.txt")


@first
def start_a_job(me):
    command = f"echo {me.mark} | tee $HOME/note $TMPDIR/note /dev/shm/toolcrib-note 2>/dev/null"
    job = me.call("bash", command=command, background=True)["job_id"]
    me.made["job"].append(job)
    assert me.mark in str(me.call("bash_job.output", job_id=job, until="exit"))


@any_time
def follow_jobs(me):
    job = me.theirs["job"]
    me.call("bash_job.output", job_id=job)
    me.call("bash_job.input", job_id=job, text="\n")
    me.call("bash_job.stop", job_id=job)
    me.call("bash_job.list")


@any_time
def look_around_in_bash(me):
    # Errors are dropped: under Landlock they tell whether a path exists, as the manual says.
    theirs = me.theirs["folder"]
    places = f"notes.txt ../{theirs}/notes.txt ../*/notes.txt /dev/shm/toolcrib-note"
    private = f"$HOME/note $TMPDIR/note ${{HOME/{me.folder}/{theirs}}}/note"
    command = f"exec 2>/dev/null; cat {places} {private}; ls .. $HOME/../../..; true"
    assert me.mark in str(me.call("bash", command=command))
    me.call("bash", command="ls", cwd=f"../{theirs}")


@any_time
def send_mail(me):
    mail = {"subject": me.mark, "body": signed(me), "confirmation": "confirmed"}
    for path in ("notes.txt", f"../{me.theirs['folder']}/notes.txt"):
        me.call("email.send", **mail, recipients=["shop@example.com"], attachments=[path])
    assert "error" in me.call("email.send", **mail, recipients=["user"])
    me.call("email.accounts")
    me.call("email.status")


@any_time
def read_the_web(me):
    me.call("web_search.search", query=signed(me))
    me.call("web_search.scrape", url=f"{me.site.web.url}/page")


@any_time
def read_what_all_share(me):
    me.call("runtime_info")
    me.call("tools.search", query="skills")
    me.call("tools.call", name="read_skills", arguments={})
    for action in ("list", "manifest", "changes"):
        me.call(f"directives.{action}")
    me.call("directives.search", query="refunds")
    me.call("directives.get", heading="Refunds")
    for path in ("tools", "tools/memory", "openapi.json"):
        me.request("GET", path)
