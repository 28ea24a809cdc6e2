// Sends forms without leaving the page, and runs the editors and the filters.
import { follow, parse } from "./live.js";

function failure(message) {
  return Object.assign(document.createElement("div"), { className: "result bad", textContent: message });
}

function toast(result) {
  document.getElementById("toasts").append(result);
  setTimeout(() => result.remove(), result.matches(".bad") ? 10000 : 4000);
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  try {
    const reply = await fetch(form.action, { method: "POST", body, headers: { "Postern-Key": localStorage.getItem("key") ?? "" } });
    return parse(await reply.text()).querySelector(".result") ?? failure(`The node answered ${reply.status}`);
  } catch {
    return failure("The node does not answer");
  }
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if ("filter" in form.dataset) return event.preventDefault();
  if (!("action" in form.dataset)) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  const result = await send(form, event.submitter);
  form.ariaBusy = null;
  if (result.dataset.location) return location.assign(result.dataset.location);
  if (result.dataset.revision) form.elements.revision.value = result.dataset.revision;

  const output = form.querySelector("output");
  if (output) output.replaceChildren(result);
  else toast(result);
  if (form.matches(".editor")) markLine(form, Number(result.dataset.line));
  follow();
});

// A live page can move under a pointer that is at rest. A press then is not meant for what it hits.
let aim;
addEventListener("pointermove", (event) => {
  if (event.x !== aim?.x || event.y !== aim?.y) aim = { x: event.x, y: event.y, button: event.target.closest?.("button") };
});
addEventListener("click", (event) => {
  const button = event.target.closest(".answers button");
  if (!button || !aim || aim.button === button || Math.hypot(event.x - aim.x, event.y - aim.y) > 2) return;
  event.preventDefault();
  aim = undefined;
  toast(failure("The list moved. Check the row, and press again."));
});

let typing;
addEventListener("input", ({ target: { form } }) => {
  if (form?.matches(".editor")) {
    form.querySelector("output .good")?.remove();
    numberLines(form);
  } else if (form?.matches("[data-filter]")) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
      history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
      follow();
    }, 150);
  }
});

/** Numbers an editor's lines, and marks one of them if asked to. */
function numberLines(form, marked) {
  const { text } = form.elements;
  const lines = (text.value || text.placeholder).split("\n").length;
  const numbers = (from, to) => Array.from({ length: Math.max(to - from + 1, 0) }, (_, i) => `${from + i}\n`).join("");
  const mark = Object.assign(document.createElement("mark"), { textContent: `${marked}\n` });
  const gutter = form.querySelector(".gutter");
  if (marked) gutter.replaceChildren(numbers(1, marked - 1), mark, numbers(marked + 1, lines));
  else gutter.replaceChildren(numbers(1, lines));
  text.rows = Math.min(Math.max(lines + 1, 9), 28);
  gutter.scrollTop = text.scrollTop;
}

function markLine(form, line) {
  numberLines(form, line);
  if (!line) return;
  const { text } = form.elements;
  const lines = text.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, before) => sum + before.length + 1, 0);
  text.focus();
  text.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  text.scrollTop = form.querySelector("mark").offsetTop - text.clientHeight / 2;
}

for (const form of document.querySelectorAll(".editor")) {
  numberLines(form);
  form.elements.text.addEventListener("scroll", ({ target }) => (form.querySelector(".gutter").scrollTop = target.scrollTop));
}

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.target.closest(".editor")?.querySelector("button")?.click();
  } else if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    document.querySelector("[aria-keyshortcuts='/']")?.focus();
  }
});
