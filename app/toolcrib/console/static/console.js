// Every page works without this. It shows what is new, and sends forms without losing typed text.

const OFFLINE = "The service did not answer. Reload to see whether this went through.";
const MOVED = "This moved just as you pressed, so nothing was sent. Check it, and press again.";
const REFRESH_MS = 2000;
const SETTLE_MS = 1000;

const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const here = () => location.href.split("#")[0];
const movedAt = new WeakMap();
let sent = 0;

// Live regions

// What the reader or this script set, and a fresh page knows nothing of.
const OWN_ATTRIBUTES = ["open", "style", "aria-busy", "aria-invalid", "selected", "checked"];
const isOwn = (node) => node.matches?.("form > .problem");

// Change `old` to match `fresh`. Nodes are kept where they can be, and with them focus and typed text.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OWN_ATTRIBUTES.includes(name) && !old.matches("option")) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  (old.matches("[data-queue]") ? morphQueue : morphChildren)(old, fresh);
}

const keyOf = (node) => node.getAttribute?.("id") ?? node.nodeName;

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

// A queue grows only at its end, and what has left it keeps its place, so that no button moves.
function morphQueue(old, fresh) {
  const waiting = new Map([...fresh.querySelectorAll(":scope > article")].map((card) => [card.id, card]));
  for (const card of old.querySelectorAll(":scope > article:not([inert])")) {
    card.style.minHeight = `${card.offsetHeight}px`;
    // What changed since it was read comes as a new card, and not under the old one's buttons.
    if (waiting.has(card.id) && waiting.get(card.id).dataset.version !== card.dataset.version) card.id = "";
    if (waiting.has(card.id)) morph(card, waiting.get(card.id));
    else if (!card.querySelector("[aria-busy]")) card.inert = true;
    waiting.delete(card.id);
  }
  for (const card of old.querySelectorAll(":scope > [inert]")) {
    if (waiting.has(card.id)) for (const each of [card, ...card.querySelectorAll("[id]")]) each.id = "";
    card.querySelector("[name=chosen]")?.setAttribute("disabled", "");
  }
  if (waiting.size) old.querySelector(".empty")?.remove();
  old.append(...waiting.values());
}

// Run a change of the page, and note which forms it moved.
function changing(change) {
  const top = (form) => Math.round(form.getBoundingClientRect().top);
  const before = new Map([...document.forms].map((form) => [form, top(form)]));
  change();
  for (const [form, place] of before) if (top(form) !== place) movedAt.set(form, performance.now());
}

function update(page) {
  changing(() => {
    for (const id of ["pages", "content"]) morph(document.getElementById(id), page.getElementById(id));
  });
  const notice = page.querySelector(".notice");
  if (notice) document.getElementById("notices").replaceChildren(notice);
}

// A page that is not live follows only the counts beside the links.
async function refresh() {
  const [body, asked] = [document.body, sent];
  const response = await fetch("live" in body.dataset ? here() : body.dataset.pulse);
  if (response.redirected || !response.ok) throw new Error("no page");
  const page = await parse(response);
  if (asked !== sent || body !== document.body || body.querySelector("[aria-busy]")) return;
  if ("live" in body.dataset) return update(page);
  for (const { id, textContent } of page.querySelectorAll(".count")) document.getElementById(id).textContent = textContent;
}

// Forms

// The server names a field as its code does. The form has a label for it.
function complain(form, text) {
  const [, name, why] = text.match(/^(?:In [\w.]+, )?([\w.]+): (.*)/s) ?? [];
  const field = [...form.elements].find((each) => each.name && each.type !== "hidden" && `.${name}.`.includes(`.${each.name}.`));
  const label = field?.ariaLabel ?? field?.labels[0]?.firstChild.textContent.trim();
  const note = Object.assign(document.createElement("p"), { className: "problem note bad", role: "alert" });
  note.textContent = label ? `${label}: ${why}` : text;
  changing(() => form.append(note));
  field?.setAttribute("aria-invalid", "true");
  field?.focus({ preventScroll: true });
  note.scrollIntoView({ block: "nearest" });
}

function go(page, url) {
  history.pushState(null, "", url);
  document.title = page.title;
  document.body.replaceWith(page.body);
  scrollTo(0, 0);
}

async function send(form, submitter) {
  const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, submitter));
  const response = await fetch(action, { method: "POST", body, headers: { "X-Requested-With": "console" } });
  const page = await parse(response);
  form.ariaBusy = null;
  if (!response.ok) {
    return complain(form, page.querySelector(".problem")?.textContent ?? `The service answered ${response.status}.`);
  }
  const card = form.closest("[data-queue] > article");
  if (response.redirected && response.url !== here()) go(page, response.url);
  else update(page);
  if (card?.inert) card.querySelector("footer").dataset.ended = document.querySelector(".notice")?.textContent;
  if (!submitter?.hasAttribute("data-keeps") && !form.hasAttribute("data-keeps")) form.reset();
  const next = document.querySelector("[autofocus]");
  if (next || card?.inert || !form.isConnected) (next ?? card?.nextElementSibling ?? document.querySelector("main")).focus({ preventScroll: !next });
  next?.select();
}

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post" || !document.body.dataset.pulse) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const moved = form.closest("article, li") && performance.now() - movedAt.get(form) < SETTLE_MS;
  document.getElementById("notices").replaceChildren();
  changing(() => form.querySelector(":scope > .problem")?.remove());
  for (const field of form.elements) field.removeAttribute("aria-invalid");
  if (moved) return complain(form, MOVED);
  const question = submitter?.dataset.confirm ?? form.dataset.confirm;
  if (question && !confirm(question.replace("{count}", new FormData(form).getAll("chosen").length))) return;
  form.ariaBusy = "true";
  await send(form, submitter).catch(() => complain(form, OFFLINE));
  form.ariaBusy = null;
  sent += 1;
});

addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of document.querySelectorAll("article:not([inert]) [name=chosen]")) box.checked = target.checked;
});
addEventListener("popstate", () => location.hash || location.reload());

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  const warning = document.getElementById("offline");
  if (warning && !document.hidden) warning.hidden = await refresh().then(() => true, () => false);
}
