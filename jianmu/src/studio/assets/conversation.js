// The chats in the state, and what models are writing now.

/**
 * @typedef {{ id: string, name: string, arguments: unknown }} Call
 * @typedef {{ role: string, text?: string, images?: unknown[], tool_calls?: Call[], call_id?: string, is_error?: boolean }} Message
 * @typedef {{ messages: Message[], usage: { input: number, output: number } }} Chat
 */
import { hasParts } from "./api.js";
import { block, clip, empty, html } from "./dom.js";

const MAX_MESSAGES = 300;
const SPEAKERS = /** @type {Record<string, string>} */ ({ user: "User", assistant: "Model", system: "System" });

/** @param {unknown} value @param {string} path @returns {Generator<[string, Chat]>} */
export function* chats(value, path) {
  if (!hasParts(value)) return;
  if (
    Array.isArray(value.messages) &&
    value.messages.every(hasParts) &&
    hasParts(value.usage) &&
    "earlier_tokens" in value
  ) {
    yield [path, /** @type {Chat} */ (value)];
  } else {
    for (const [field, inner] of Object.entries(value)) yield* chats(inner, path ? `${path}.${field}` : field);
  }
}

/** @param {Message} message @param {Map<string | undefined, string>} tools */
function bubble(message, tools) {
  const calls = Array.isArray(message.tool_calls) ? message.tool_calls : [];
  calls.forEach((call) => tools.set(call?.id, call?.name));
  const isResult = message.role === "tool";
  const who = isResult
    ? `${message.is_error ? "✕ Error from" : "Result of"} ${tools.get(message.call_id) ?? "a tool"}`
    : SPEAKERS[message.role];
  return html(
    "div",
    { class: "message", "data-role": String(message.role) },
    html("div", { class: message.is_error ? "who failure" : "who" }, who),
    message.images && html("p", { class: "dim" }, `[${message.images.length} images]`),
    message.text && html(isResult ? "pre" : "p", {}, clip(String(message.text))),
    ...calls.map((call) =>
      html("div", { class: "call" }, "calls ", html("code", {}, String(call?.name)), block(call?.arguments)),
    ),
  );
}

/** @param {unknown} state @param {[string, string][]} writing */
export function conversationPanel(state, writing) {
  const shown = [...chats(state, "")]
    .filter(([, chat]) => chat.messages.length)
    .flatMap(([key, { messages, usage }]) => {
      const [tools, hidden] = [new Map(), Math.max(0, messages.length - MAX_MESSAGES)];
      return [
        html(
          "div",
          { class: "row" },
          html("code", {}, key),
          html("span", { class: "dim end usage" }, `${usage.input} tokens in, ${usage.output} out`),
        ),
        ...(hidden ? [empty(`${hidden} earlier messages are left out.`)] : []),
        ...messages.slice(hidden).map((message) => bubble(message, tools)),
      ];
    });
  for (const [path, text] of writing) {
    shown.push(
      html(
        "div",
        { class: "message", "data-role": "writing" },
        html("div", { class: "who", title: path }, "Model, writing"),
        html("p", {}, text),
      ),
    );
  }
  return shown.length ? shown : [empty("No chat in the state has a message. Other model calls are under Activity.")];
}
