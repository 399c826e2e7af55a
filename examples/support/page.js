// A chat over AG-UI, with no library. The store has the conversation; the page only draws it, and the reply being written.

/**
 * @typedef {{ id: string, role: string, content: string, metadata?: { isCut?: boolean },
 *   toolCalls?: { function: { name: string, arguments: string } }[] }} Message
 * @typedef {{ id?: string, message: string, name?: string, details?: unknown, status: string }} RunRequest
 * @typedef {{ messages: Message[], queued: string[], requests: RunRequest[], state: { desk: string }?,
 *   isBusy: boolean, failure: string? }} Thread
 * @typedef {{ type: string, messageId: string, delta: string, message: string, code: string }} RunEvent
 */

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const field = /** @type {HTMLInputElement} */ (byId("text"));

const threadId = location.hash.slice(1) || localStorage.getItem("thread") || crypto.randomUUID();
history.replaceState(null, "", `#${threadId}`);
localStorage.setItem("thread", threadId);
const address = `ag-ui/${encodeURIComponent(threadId)}`;

/** @type {Thread} */
let thread = { messages: [], queued: [], requests: [], state: null, isBusy: false, failure: null };
/** The server has not confirmed these yet. It drops a message whose id it knows, so none is said twice. @type {Message[]} */
let outbox = JSON.parse(sessionStorage.getItem(address) ?? "[]");
/** The reply that is being written. @type {Message?} */
let draft = null;
let [isFollowing, isSending, readings] = [false, false, 0];

/** Strings only ever become text. @param {string} tag @param {string} kind @param {(Node | string | false)[]} children */
function element(tag, kind, ...children) {
  const made = Object.assign(document.createElement(tag), { className: kind });
  made.append(...children.filter((child) => child !== false));
  return made;
}

/** @param {Message} message */
function bubbles({ id, role, content, metadata, toolCalls = [] }) {
  const isUnsent = outbox.some((message) => message.id === id) && thread.messages.every((it) => it.id !== id);
  const note = isUnsent ? "Sending…" : thread.queued.includes(id) ? "Queued" : !!metadata?.isCut && "Stopped";
  const calls = toolCalls.map(({ function: call }) => element("div", "call", call.name));
  const isShown = role !== "tool" && typeof content === "string" && content;
  return [...(isShown ? [element("div", role, content, note && element("small", "", note))] : []), ...calls];
}

/** @param {RunRequest} request */
function card({ id = "", name, details, status }) {
  /** @type {Record<string, string>} */
  const words = {
    approved: "✓ Approved",
    edited: "✓ Changed by an operator",
    denied: "✕ Denied",
    closed: "Withdrawn",
    open: "It waits for an operator",
  };
  const buttons = ["Approve", "Deny"].map((verb) => {
    const button = element("button", "", verb);
    Object.assign(button.dataset, { request: id, verb });
    return button;
  });
  const rest =
    status === "open" && id ? [element("div", "", ...buttons)] : [element("small", "", words[status] ?? status)];
  return element("div", "request", name ? `${name} ${JSON.stringify(details)}` : "A request", ...rest);
}

function draw() {
  const isNew = (/** @type {Message} */ { id }) => thread.messages.every((message) => message.id !== id);
  const messages = [...thread.messages, ...outbox.filter(isNew)];
  const waiting = messages.findIndex((message) => thread.queued.includes(message.id) || isNew(message));
  if (draft && isNew(draft)) messages.splice(waiting < 0 ? messages.length : waiting, 0, draft);
  // A request comes after its call, or else at the end of its turn.
  const rows = [];
  let [cards, turn] = [[...thread.requests], ""];
  const place = (/** @type {(request: RunRequest) => unknown} */ isDue) => {
    rows.push(...cards.filter(isDue).map(card));
    cards = cards.filter((request) => !isDue(request));
  };
  for (const message of messages) {
    if (message.role === "user") place((request) => request.message === turn);
    if (message.role === "user") turn = message.id;
    rows.push(...bubbles(message));
    place(
      (request) => request.message === turn && message.toolCalls?.some((call) => call.function.name === request.name),
    );
  }
  place(() => true);
  if (thread.failure) rows.push(element("div", "request", thread.failure));

  const log = byId("log");
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
  rows.forEach((row, index) => {
    const old = log.children[index];
    if (!old) log.append(row);
    else if (!old.isEqualNode(row)) old.replaceWith(row);
  });
  while (log.children.length > rows.length) log.lastChild?.remove();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
  byId("stop").hidden = !thread.isBusy;
  byId("desk").textContent = thread.state?.desk ?? "";
}

/** @param {string} words */
function complain(words) {
  Object.assign(byId("trouble"), { textContent: words, hidden: !words });
}

/** Gives `null` if the server is away. @param {string} url @param {object} [body] */
async function ask(url, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post).catch(() => null);
  const isAway = !response || [429, 502, 503].includes(response.status);
  byId("away").hidden = !isAway;
  if (!isAway && !response.ok) complain(await response.clone().text());
  return isAway ? null : response;
}

/** Starts a run of AG-UI. @param {object} input */
function run(input) {
  return ask("ag-ui", { threadId, runId: crypto.randomUUID(), messages: [], ...input });
}

/** @param {Response?} response @returns {AsyncGenerator<RunEvent>} */
async function* events(response) {
  const reader = response?.ok ? response.body?.pipeThrough(new TextDecoderStream()).getReader() : undefined;
  for (let rest = ""; reader;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) if (block.startsWith("data:")) yield JSON.parse(block.slice("data:".length));
  }
}

/** Reads the conversation, and follows its turn if one is under way. */
async function read() {
  const reading = ++readings;
  const response = await ask(address);
  const found = response?.ok && (await response.json().catch(() => null));
  if (!found || reading !== readings) return;
  thread = found;
  draw();
  if (thread.isBusy && !isFollowing) void follow();
}

async function follow() {
  isFollowing = true;
  let hasNews = false;
  for await (const { type, messageId, delta } of events(await run({}))) {
    if (type === "TEXT_MESSAGE_START") draft = { id: messageId, role: "assistant", content: "" };
    else if (type === "TEXT_MESSAGE_CONTENT" && draft) draft.content += delta;
    else if (type === "MESSAGES_SNAPSHOT") draft = null;
    if (["TEXT_MESSAGE_START", "TEXT_MESSAGE_END", "TOOL_CALL_END", "TOOL_CALL_RESULT"].includes(type)) {
      hasNews = true;
      await read();
    }
    draw();
  }
  if (hasNews) await read();
  isFollowing = false;
}

async function send() {
  if (isSending) return;
  isSending = true;
  for (let message; (message = outbox[0]);) {
    const response = await run({ messages: [message] });
    if (!response) break;
    void response.body?.cancel();
    if (!response.ok) field.value ||= message.content;
    await read();
    keep(outbox.slice(1));
  }
  isSending = false;
}

/** @param {Message[]} unsent */
function keep(unsent) {
  outbox = unsent;
  sessionStorage.setItem(address, JSON.stringify(outbox));
  draw();
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  const content = field.value.trim();
  if (!content) return;
  field.value = "";
  complain("");
  keep([...outbox, { id: crypto.randomUUID(), role: "user", content }]);
  void send();
};
byId("log").onclick = async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const payload = { approved: target.dataset.verb === "Approve" };
  field.focus();
  complain("");
  const response = await run({ resume: [{ interruptId: target.dataset.request, status: "resolved", payload }] });
  void response?.body?.cancel();
  await read();
};
byId("stop").onclick = async () => {
  field.focus();
  await ask(`${address}/stop`, {});
  await read();
};
byId("new").onclick = () => (location.hash = crypto.randomUUID());
addEventListener("hashchange", () => location.reload());

draw();
for (;;) {
  await send();
  await read();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
