// Pages work without this. It keeps them up to date, shows times in the viewer's zone, sends forms
// without losing typed text, and presses a button for all the cards that are ticked.

const OFFLINE = "The service did not answer. Reload to see whether this went through.";
const MOVED = "This moved just as you pressed, so nothing was sent. Check it, and press again.";
const REFRESH_MS = 2000;
const LOAD_MS = 30_000;
const SETTLE_MS = 1000;
const MOST_UNFOLDED = 3;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Times

const CLOCK = { hour: "numeric", minute: "2-digit" };

function showLocalTimes(page) {
  for (const time of all("time", page)) {
    const date = new Date(time.dateTime);
    const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = date.toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
    time.textContent = "exact" in time.dataset ? time.title : date.toLocaleString([], { year, month: "short", day: "numeric", ...CLOCK });
  }
  for (const label of all("[data-clock]", page)) label.textContent = new Date(label.dataset.clock).toLocaleTimeString([], CLOCK);
  for (const label of all(".utc", page)) label.remove();
  for (const input of all("[data-instant][value]", page)) {
    const date = new Date(input.dataset.instant);
    input.defaultValue = new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  }
  return page;
}

addEventListener("formdata", ({ target, formData }) => {
  for (const { name, value } of all("[data-instant]", target)) if (value) formData.set(name, new Date(value).toISOString());
});

// Updating the page

// What the reader or this script set, and a fresh page knows nothing of.
const OWN_ATTRIBUTES = ["open", "style", "aria-busy", "aria-invalid"];
const isOwn = (node) => node.matches?.("form > .problem");
const keyOf = (node) => node.getAttribute?.("id") ?? node.nodeName;

// Change `old` to match `fresh`. Nodes are kept where they can be, and with them focus and typed text.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OWN_ATTRIBUTES.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  (old.matches("[data-queue]") ? morphQueue : morphChildren)(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = [...old.childNodes].filter((node) => !isOwn(node));
  const wanted = [...fresh.childNodes].map((node) => {
    const at = spare.findIndex((each) => keyOf(each) === keyOf(node));
    if (at < 0) return node;
    const [kept] = spare.splice(at, 1);
    morph(kept, node);
    return kept;
  });
  for (const node of spare) node.remove();
  wanted.forEach((node, at) => old.childNodes[at] === node || old.insertBefore(node, old.childNodes[at] ?? null));
}

const movedAt = new WeakMap();

// Run a change of the page, and note which buttons of cards and rows it moved.
function changing(change) {
  const top = (button) => Math.round(button.getBoundingClientRect().top);
  const before = all(":is(article, li) button").map((button) => [button, top(button)]);
  change();
  for (const [button, place] of before) if (top(button) !== place) movedAt.set(button, performance.now());
}

const update = (page) => changing(() => ["pages", "content"].forEach((id) => morph(document.getElementById(id), page.getElementById(id))));

async function parse(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const each of all("noscript", page)) each.remove(); // a parsed page counts as one with no scripts
  return showLocalTimes(page);
}

async function load(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(LOAD_MS) });
  if (response.redirected || !(response.ok || response.status === 404)) throw new Error("no page");
  return parse(response);
}

let lastRefresh = Promise.resolve();

// One at a time, so that an older page never replaces a newer one.
function refresh(isWanted = () => true) {
  const run = async () => {
    const page = await load(location.href);
    await followCards(page);
    if (isWanted()) update(page);
  };
  return (lastRefresh = lastRefresh.then(run, run));
}

async function refreshCounts() {
  for (const { id, textContent } of all(".count", await load(document.body.dataset.pulse))) document.getElementById(id).textContent = textContent;
}

// Queues of cards. A card has its own page (data-href), and may still wait for someone (data-waits).

const CARDS = "[data-queue] > article:not([inert])";
const ENDED = "[data-left]:not([data-waits])";
const isInView = (card) => card.getBoundingClientRect().bottom > 0 && card.getBoundingClientRect().top < innerHeight;
const hasDraft = (card) => all("textarea", card).some((field) => field.value !== field.defaultValue);

// A card that has left the list was dealt with, or only pushed off this page. Its own page tells which.
async function followCards(page) {
  const isDue = (card) => !card.matches("[data-left]") || (!card.matches(ENDED) && isInView(card));
  const follow = async (card) => {
    const fresh = (await load(card.dataset.href)).getElementById(card.id) ?? element("article", { id: card.id, className: "card padded", textContent: "This was erased." });
    fresh.dataset.left = "";
    page.querySelector("[data-queue]").append(fresh);
  };
  await Promise.all(all(CARDS).filter((card) => !page.getElementById(card.id) && isDue(card)).map(follow));
}

// A queue grows only at its end, and no card shrinks, so that no button comes under the pointer.
function morphQueue(queue, fresh) {
  const endedBefore = all(CARDS + ENDED).length;
  for (const card of all(":scope > article", fresh)) {
    const old = document.getElementById(card.id);
    if (!old?.matches(CARDS)) old?.remove();
    else if (old.dataset.version && card.dataset.version && old.dataset.version !== card.dataset.version) retire(old);
    else {
      if (card.matches("[data-left]")) old.style.minHeight = `${old.getBoundingClientRect().height}px`;
      morph(old, card);
      continue;
    }
    queue.append(card);
  }
  if (all(CARDS + ENDED).length - endedBefore > MOST_UNFOLDED) fold(queue);
  const [shown, empty] = [queue.querySelector(".empty"), fresh.querySelector(".empty")];
  if (!empty) shown?.remove();
  else if (!shown && all(CARDS).every((card) => card.matches(ENDED))) queue.append(empty);
}

// What has changed since it was read comes as a new card, and not under the old one's buttons.
function retire(card) {
  card.inert = true;
  for (const each of [card, ...all("[id]", card)]) each.removeAttribute("id");
}

// Many cards that end at once fold away, but for those that failed or hold a draft.
function fold(queue) {
  if (!queue.querySelector(".folded")) queue.prepend(element("details", { className: "folded", innerHTML: "<summary></summary>" }));
  const folded = queue.querySelector(".folded");
  folded.append(...all(CARDS + ENDED).filter((card) => !card.querySelector(".note.bad") && !hasDraft(card)));
  folded.firstChild.textContent = `Dealt with just now: ${all("article", folded).length}`;
}

// Forms

const choices = () => all(`article:not([inert], ${ENDED}) .choose`);
const ticked = () => choices().filter((box) => box.checked);

function notify({ text, good }) {
  document.getElementById("notices").replaceChildren(element("p", { className: `notice note ${good ? "good" : "bad"}`, textContent: text }));
}

// The server names a field as its code does. The form has a label for it.
function complain(form, text) {
  const [, name, why] = text.match(/^(?:In [\w.]+, )?([\w.]+): (.*)/s) ?? [];
  const field = [...form.elements].find((each) => each.name && each.type !== "hidden" && `.${name}.`.includes(`.${each.name}.`));
  const labelOf = (each) => each?.ariaLabel ?? [...(each?.labels?.[0]?.childNodes ?? [])].find((node) => node.nodeValue?.trim())?.nodeValue.trim();
  const named = (word) => (labelOf(form.elements[word]) ? `“${labelOf(form.elements[word])}”` : word);
  const label = labelOf(field);
  const note = element("p", { className: "problem note bad", role: "alert", textContent: (label ? `${label}: ${why}` : text).replace(/\w+_\w+/g, named) });
  changing(() => form.append(note));
  field?.setAttribute("aria-invalid", "true");
  return note;
}

function clearOutcome(form) {
  changing(() => all(":scope > :is(.problem, .verdict)", form).forEach((each) => each.remove()));
  for (const field of form.elements) field.removeAttribute("aria-invalid");
}

// Send a form as it stands. The answer is a notice, a whole `page`, an address to go `to`, or a `problem`.
async function post(form, button) {
  const body = new URLSearchParams(new FormData(form));
  if (button?.name) body.set(button.name, button.value);
  clearOutcome(form);
  try {
    const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
    const response = await fetch(action, { method: "POST", body, headers: { "X-Requested-With": "console" } });
    if (response.redirected) return { to: response.url };
    if (response.ok) return response.headers.get("Content-Type").includes("json") ? await response.json() : { page: await parse(response) };
    const text = (await parse(response)).querySelector(".problem")?.textContent;
    return { problem: complain(form, text ?? `The service answered ${response.status}.`) };
  } catch {
    return { problem: complain(form, OFFLINE) };
  } finally {
    form.closest("article")?.removeAttribute("data-left"); // so that it is followed, even out of view
  }
}

// Empty a form that was sent, or set it to what was saved. Fields with data-keeps stay as they are.
function reset(form) {
  const kept = all("[data-keeps]:not(button)", form).map((field) => [field, field.value]);
  form.reset();
  for (const [field, value] of kept) field.value = value;
}

async function sendOne(form, button) {
  const card = form.closest(CARDS);
  const answer = await post(form, button);
  if (answer.to) return location.assign(answer.to);
  if (answer.problem) {
    form.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
    return answer.problem.scrollIntoView({ block: "nearest" });
  }
  if (answer.page) update(answer.page);
  else await refresh().catch(() => {});
  if (!button?.matches("[data-keeps]")) reset(form);
  if (answer.text) notify(answer);
  const made = document.querySelector("[autofocus]");
  if (made || !form.isConnected) (made ?? card ?? document.querySelector("main")).focus({ preventScroll: !made });
  made?.select();
}

// Each ticked card sends its own form, so what was typed or edited in it goes with the decision.
async function sendTicked(selection, button) {
  clearOutcome(selection);
  const boxes = ticked();
  if (!boxes.length) return complain(selection, "Tick at least one first.");
  const send = async (box) => {
    const form = box.closest("article").querySelector("form");
    const answer = await post(form, button);
    if (answer.problem) return { text: answer.problem.textContent };
    box.checked = false;
    reset(form);
    return answer;
  };
  const faults = (await Promise.all(boxes.map(send))).filter((answer) => !answer.good);
  await refresh().catch(() => {});
  reset(selection);
  const rest = faults.length ? ` Not so for ${faults.length}: ${faults[0].text}` : "";
  notify({ text: `${button.dataset.did}: ${boxes.length - faults.length}.${rest}`, good: !faults.length });
}

addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post" || !document.body.dataset.pulse) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  document.getElementById("notices").replaceChildren();
  if (performance.now() - movedAt.get(button) < SETTLE_MS) {
    clearOutcome(form);
    return complain(form, MOVED);
  }
  const isSelection = form.matches("#selection");
  const question = (!isSelection || ticked().length) && (button?.dataset.confirm ?? form.dataset.confirm);
  if (question && !confirm(isSelection ? question.replace("{count}", ticked().length) : question)) return;
  form.ariaBusy = "true";
  await (isSelection ? sendTicked : sendOne)(form, button).finally(() => (form.ariaBusy = null));
});

addEventListener("input", ({ target }) => {
  if (target.matches("[data-all]")) for (const box of choices()) box.checked = target.checked;
  target.form?.querySelector(".verdict")?.remove(); // it was about what stood there before
});

showLocalTimes(document);
while (document.body.dataset.pulse) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (document.hidden) continue;
  const updated = "live" in document.body.dataset ? refresh(() => !document.querySelector("[aria-busy]")) : refreshCounts();
  document.getElementById("offline").hidden = await updated.then(() => true, () => false);
}
