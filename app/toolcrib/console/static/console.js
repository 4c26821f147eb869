// Every page works without this. It keeps what was typed when a form fails, and shows what is new.

const OFFLINE = "The service did not answer. Reload to see whether this went through.";
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

function complain(form, text) {
  const note = Object.assign(document.createElement("p"), { className: "problem note bad", role: "alert" });
  note.textContent = text;
  form.querySelector(".problem")?.remove();
  form.append(note);
}

function show(page, url) {
  const moved = url !== location.href.split("#")[0];
  if (moved) history.pushState(null, "", url);
  document.title = page.title;
  document.body.replaceWith(page.body);
  if (moved) scrollTo(0, 0);
  const next = document.querySelector("[autofocus]");
  (next ?? document.querySelector("main")).focus({ preventScroll: !next });
  next?.select();
}

// What was typed into the page's other forms outlives the answer to this one.
function keepDrafts(sent, page) {
  const name = (field) => [field.form.getAttribute("action"), field.form.elements.id?.value, field.name].join();
  const fields = (root) => [...root.querySelectorAll("form[method=post] :is(textarea, input:not([type]))")];
  const typed = fields(document).filter((field) => field.form !== sent && field.value !== field.defaultValue);
  const drafts = new Map(typed.map((field) => [name(field), field.value]));
  for (const field of fields(page)) field.value = drafts.get(name(field)) ?? field.value;
}

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post" || !document.body.dataset.pulse) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  // The second half of a double click must not land on whatever takes this button's place.
  const pause = new Promise((resolve) => setTimeout(resolve, 500));
  try {
    const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    const response = await fetch(action, { method: "POST", body: new URLSearchParams(new FormData(form, submitter)) });
    const page = await parse(response);
    if (response.ok) {
      await pause;
      keepDrafts(form, page);
      show(page, response.redirected ? response.url : location.href.split("#")[0]);
    } else {
      complain(form, page.querySelector(".problem")?.textContent ?? `The service answered ${response.status}.`);
    }
  } catch {
    complain(form, OFFLINE);
  }
  form.ariaBusy = null;
});
addEventListener("popstate", () => location.hash || location.reload());

// A queue only grows at its end, and what has left it stays in place, so that no button moves.
function extend(queue, fresh) {
  const ids = new Set([...fresh.children].map((item) => item.id));
  for (const item of queue.querySelectorAll("article")) {
    if (!ids.has(item.id) && !item.querySelector("[aria-busy]")) item.inert = true;
  }
  const added = [...fresh.querySelectorAll("article")].filter((item) => !document.getElementById(item.id));
  if (added.length) queue.querySelector(".empty")?.remove();
  queue.append(...added);
}

async function refresh() {
  const body = document.body;
  const response = await fetch(body.dataset.pulse);
  if (response.redirected || !response.ok) throw new Error("no pulse");
  const pulse = await response.json();
  if (pulse.stamp === body.dataset.stamp) return;
  for (const badge of body.querySelectorAll("[data-count]")) badge.textContent = pulse[badge.dataset.count] || "";
  const regions = body.querySelectorAll("[data-live]");
  const page = regions.length && (await parse(await fetch(location.href)));
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (region.dataset.live === "queue") extend(region, fresh);
    else region.replaceWith(fresh);
  }
  body.dataset.stamp = pulse.stamp;
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 2000));
  const warning = document.getElementById("offline");
  if (warning && !document.hidden) warning.hidden = await refresh().then(() => true, () => false);
}
