// Building the page. Strings only ever become text nodes.

/** @typedef {Node | string | null | undefined | false} Child */

/** @type {Record<string, string>} */
export const SIGNS = {
  idle: "○",
  running: "▶",
  success: "✓",
  succeeded: "✓",
  failure: "✕",
  failed: "✕",
  halted: "■",
  cancelled: "■",
  paused: "❚❚",
  suspended: "?",
  answered: "…",
  unfinished: "…",
  stopped: "■",
  stuck: "!",
};

/** @type {Record<string, string>} */
const WORDS = {
  suspended: "needs an answer",
  answered: "answered; its host must run it again",
  unfinished: "unfinished, as last stored",
};

const MAX_SHOWN = 20_000;
const NOTICE_MS = 6000;

let noticeTimer = 0;

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {Element} E
 * @param {E} element @param {Record<string, string | number | boolean>} attributes @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} tag @param {Record<string, string | number | boolean>} attributes @param {Child[]} children */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Record<string, string | number | boolean>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} label @param {string} kind @param {() => void} press */
export function button(label, kind, press) {
  const element = html("button", { class: kind }, label);
  element.addEventListener("click", press);
  return element;
}

/** @param {string} status */
export function pill(status, words = WORDS[status] ?? status) {
  return html("span", { class: "pill", "data-status": status }, `${SIGNS[status]} ${words}`);
}

/** JSON in which no character is invisible, or turns the text round. @param {unknown} value */
export function pretty(value) {
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value ?? null, null, 2).replace(/\p{Cf}/gu, (mark) => mark.split("").map(escape).join(""));
}

/** @param {string} text */
export function clip(text, limit = MAX_SHOWN) {
  return text.length > limit ? `${text.slice(0, limit - 1)}…` : text;
}

/** @param {unknown} value */
export function block(value) {
  return html("pre", {}, clip(pretty(value)));
}

/** @param {string} words */
export function empty(words) {
  return html("p", { class: "empty" }, words);
}

/** @param {number} time */
export function clock(time) {
  return new Date(time).toLocaleTimeString([], { hour12: false });
}

/** @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes `children` the content of `parent`, changing only what differs, so that focus, selection and
 * scrolling stay. What is kept keeps its listeners, so equal elements must do the same.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, children) {
  const wanted = children
    .filter((child) => !!child)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.tagName !== "BUTTON" && old.cloneNode().isEqualNode(node.cloneNode()))
      patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** As `patch`, and stays at the end if it was there. @param {Element} parent @param {Child[]} children */
export function follow(parent, children) {
  const wasAtEnd = parent.scrollHeight - parent.scrollTop - parent.clientHeight < 40;
  patch(parent, children);
  if (wasAtEnd) parent.scrollTop = parent.scrollHeight;
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}

/** Shows how `work` failed, if it does. @param {Promise<unknown>} work */
export function report(work) {
  const notice = byId("notice");
  notice.hidden = true;
  work.catch((error) => {
    notice.textContent = `That did not work: ${describe(error)}`;
    notice.hidden = false;
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => (notice.hidden = true), NOTICE_MS);
  });
}

/** Does `draw`. If that takes away the element that has the focus, gives the focus to its heir. @param {() => void} draw */
export function keepingFocus(draw) {
  const focused = document.activeElement;
  const group = focused?.closest("#orders, #requests, #attention");
  draw();
  if (!focused || focused === document.body || (focused.isConnected && focused.checkVisibility())) return;
  // A key that is pressed twice must not answer the next request, or cancel the run.
  const heirs = group?.id === "orders" ? [...group.querySelectorAll("button:not(.danger)")] : [];
  const heir = [...heirs, byId("tree"), byId("attention")].find((element) => element.checkVisibility());
  /** @type {HTMLElement | undefined} */ (heir)?.focus();
}

/**
 * Asks in a dialog, which stays open with the error if `send` fails. Without `text` it only confirms.
 * Enter sends a text of one line, Ctrl and Enter any text, and Shift and Enter adds a line.
 * @param {{ title: string, label: string, text?: string, verb: string, choices?: string[] }} question
 * @param {(text: string, choice: string) => Promise<unknown>} send
 */
export function ask({ title, label, text, verb, choices = [] }, send) {
  const choice = /** @type {HTMLSelectElement} */ (byId("ask-choice"));
  const form = /** @type {HTMLFormElement} */ (byId("ask-form"));
  const dialog = /** @type {HTMLDialogElement} */ (byId("ask"));
  const field = /** @type {HTMLTextAreaElement} */ (byId("ask-text"));
  setText(byId("ask-title"), title);
  setText(byId("ask-label"), label);
  setText(byId("ask-send"), verb);
  setText(byId("ask-error"), "");
  field.hidden = text === undefined;
  field.value = text ?? "";
  field.rows = Math.min(16, field.value.split("\n").length + 1);
  byId("ask-close").onclick = () => dialog.close();
  choice.hidden = !choices.length;
  choice.replaceChildren(...choices.map((name) => html("option", {}, name)));
  field.onkeydown = (event) => {
    const sends = event.ctrlKey || event.metaKey || (!event.shiftKey && !field.value.includes("\n"));
    if (event.key !== "Enter" || event.isComposing || !sends) return;
    event.preventDefault();
    form.requestSubmit();
  };
  let isSending = false;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    send(field.value, choice.value).then(
      () => {
        dialog.close();
        // What opened it may be about to go.
        byId(byId("run").hidden ? "attention" : "tree").focus();
      },
      (error) => {
        isSending = false;
        setText(byId("ask-error"), describe(error));
      },
    );
  };
  dialog.showModal();
}

/** The title, standing and tokens at the top. @param {string} title @param {string?} standing @param {number[]?} tokens */
export function heading(title, standing, tokens) {
  setText(byId("title"), title);
  document.title = `${standing ? SIGNS[standing] : ""} ${title} · jianmu Studio`;
  patch(byId("standing"), [standing && pill(standing)]);
  const [read = 0, written = 0] = tokens ?? [];
  setText(byId("tokens"), read + written ? `${read.toLocaleString()} tokens in, ${written.toLocaleString()} out` : "");
}
