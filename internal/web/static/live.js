// Keeps a page current. The server sends the whole page whenever it changes, and the parts marked
// data-live are patched in place, so that focus, selection and what is being typed all stay.

const link = document.getElementById("link");
let source;

/** Returns a document for HTML that the server rendered. */
export function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function show(html) {
  const next = parse(html);
  const parts = (page) => [...page.querySelectorAll("[data-live]")];
  const ids = (page) => parts(page).map((part) => part.id).join();
  if (ids(next) !== ids(document)) return location.reload(); // as when the sandbox has gone
  showTimes(next);
  document.title = next.title;
  for (const part of parts(next)) patch(document.getElementById(part.id), part);
}

function patch(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (old.isEqualNode(next)) return;
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, next);
}

function patchChildren(parent, next) {
  const key = (node) => node.dataset?.key ?? node.nodeName;
  const spare = Map.groupBy(parent.childNodes, key);
  const pairs = [...next.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();

  // Rows with buttons keep their places, and new ones go last: a sandbox decides the counts that
  // rows are sorted by, and must not be able to slide another host under the pointer.
  const steady = parent.hasAttribute("data-steady");
  let place = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old) patch(old, node);
    if (steady) old ?? parent.append(node);
    else if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
  }
}

function ago(date) {
  const seconds = (Date.now() - date) / 1000;
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit} ago`;
  }
  return seconds < 2 ? "just now" : `${Math.floor(seconds)} s ago`;
}

const stamp = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium", hourCycle: "h23" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

function showTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const today = date.toDateString() === new Date().toDateString();
    const text = "ago" in time.dataset ? ago(date) : (today ? clock : stamp).format(date);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= stamp.format(date);
  }
}

function setLink(live) {
  link.textContent = live ? "Live" : link.dataset.lost;
  link.classList.toggle("lost", !live);
}

/** Follows the page at the present address, starting with how it is now. */
export function follow() {
  source?.close();
  source = undefined;
  if (document.hidden || !link) return;
  source = new EventSource(location.pathname + location.search);
  source.onopen = () => setLink(true);
  source.onerror = () => setLink(false);
  source.onmessage = (event) => show(event.data);
  source.addEventListener("reload", () => location.reload());
}

// A browser has six connections for a host, so a hidden tab gives its stream up, and looks now and
// then for a question to put in its title. A stream that a proxy's error has ended is opened again.
async function look() {
  if (source?.readyState === EventSource.CLOSED) follow();
  if (!document.hidden || !link) return;
  const reply = await fetch(location.href).catch(() => undefined);
  if (reply) show(await reply.text());
}

showTimes(document);
follow();
setInterval(() => showTimes(document), 1000);
setInterval(look, 5000);
addEventListener("visibilitychange", follow);
addEventListener("pagehide", () => source?.close());
addEventListener("pageshow", (event) => event.persisted && follow());
