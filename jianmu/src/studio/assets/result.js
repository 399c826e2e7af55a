// What has come of a run that has ended.

/** @import { Moment } from "./api.js" */
/** @import { Tree } from "./tree.js" */
import { chats } from "./conversation.js";
import { block, clip, html } from "./dom.js";
import { valueAt } from "./inspector.js";

/** @param {string} title @param {string} standing @param {import("./dom.js").Child[]} body */
function card(title, standing, ...body) {
  return html("section", { class: "result", "data-status": standing }, html("h2", {}, title), ...body);
}

/** @param {unknown} value */
function shown(value) {
  return typeof value === "string" ? html("p", {}, clip(value)) : block(value);
}

/**
 * The key that the last node to succeed has written, or else a model's last words.
 * @param {Tree} tree @param {unknown} state @returns {[string, unknown] | undefined}
 */
function answer(tree, state) {
  const said = [...chats(state, "")];
  const ports = tree.nodes.flatMap((node, id) => (tree.status(id) === "success" ? node.ports : []));
  const written = ports.flatMap((port) => (port.writes && port.state_key ? [port.state_key] : []));
  const key = written.findLast((key) => (valueAt(state, key) ?? null) !== null && said.every(([at]) => at !== key));
  if (key) return [key, valueAt(state, key)];
  const [path, chat] = said.findLast(([, chat]) => chat.messages.length) ?? [];
  const reply = chat?.messages.findLast(({ role, text }) => role === "assistant" && text);
  return path && reply ? [path, reply.text] : undefined;
}

/** @param {Tree} tree @param {Moment} moment @param {unknown} state @param {string?} ending An agent's, in words. */
export function resultCard(tree, { standing, failure }, state, ending) {
  if (standing === "failed" && failure)
    return card("Why it failed", standing, shown(failure.message), html("code", { class: "dim" }, failure.path));
  if (ending !== null) return card(standing === "succeeded" ? "Its result" : "How it ended", standing, shown(ending));
  const found = standing === "succeeded" && answer(tree, state);
  return found && card("Its result", standing, html("code", { class: "dim" }, found[0]), shown(found[1]));
}
