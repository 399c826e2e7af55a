// What the server says, in the shapes of `view.rs` and `lists.rs`, and how to ask it.

/**
 * @typedef {{ kind: string, source: string, id: string }} Subject
 * @typedef {{ name: string?, key: string?, state_key: string?, writes: boolean }} Port
 * @typedef {{ path: string, parent: number?, name: string, kind: string, is_function: boolean,
 *   limit: string?, arm: string?, doc: string, ports: Port[],
 *   source: { file: string, line: number, column: number }? }} TreeNode
 * @typedef {{ path: string, message: string }} Failure
 * @typedef {{ id: string, kind: string, path: string, name: string, details: unknown, key: string,
 *   note?: string }} RunRequest
 * @typedef {{ type: string, path: string, agent?: string, [field: string]: unknown }} RunEvent
 * @typedef {{ number: number, time: number, event: RunEvent }} Entry
 * @typedef {{ entries: Entry[], count: number, writing: [string, string][], tokens: number[]? }} News
 * @typedef {{ node: number, entries: number, failures: number, running: number, last: string, seconds: number?,
 *   failure: Failure?, measured: number? }} Chosen
 * @typedef {{ number: number, first: number, time: number, before: unknown, requests: RunRequest[],
 *   news: News? }} Step
 * @typedef {{ standing: string, shape: string, tree: TreeNode[]?, statuses: string, version: string,
 *   state: unknown, lack: string?, failure: Failure?, chosen: Chosen?, step: Step? }} Moment
 * @typedef {{ title: string, orders: string[], can_fork: boolean, requests: RunRequest[], news: News,
 *   stored: [string, number]?, signals: string[], stuck: string?, ending: string?, moment: Moment? }} RunView
 * @typedef {{ asking: { subject: Subject, name: string, requests: RunRequest[] }[],
 *   stuck: { subject: Subject, name: string, reason: string }[], total: number }} Attention
 * @typedef {{ id: string, role: string, parent: string?, waits: string[], paused: boolean, asks: boolean,
 *   here: boolean }} Agent
 * @typedef {{ title: string, agents: Agent[], total: number, news: News }} SwarmView
 * @typedef {{ runners: { source: number, name: string, standing: string, run: string? }[],
 *   stores: { runs: { id: string, standing: string }[], total: number, error?: string }[],
 *   swarms: (string | null)[] }} Index
 * @typedef {Record<string, string | number | null>} Query
 */

/** @type {JSON & { rawJSON?: (text: string) => unknown, isRawJSON?: (value: unknown) => boolean }} */
const json = JSON;

/**
 * Keeps an integer that a double would round, such as an account's number, as it was written.
 * @param {string} _key @param {unknown} value @param {{ source?: string }} [context]
 */
function exact(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context?.source && json.rawJSON ? json.rawJSON(context.source) : value;
}

/** @param {unknown} value @returns {value is Record<string, unknown>} */
export function hasParts(value) {
  return typeof value === "object" && value !== null && !json.isRawJSON?.(value);
}

/** The server is there, and says no. */
export class Refusal extends Error {}

/** @param {Query} query */
export function encode(query) {
  const given = Object.entries(query).filter(([, value]) => value !== null);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/** @param {string} route @param {Query} query @param {RequestInit} [options] @returns {Promise<unknown>} */
export async function call(route, query, options) {
  const response = await fetch(`api/${route}?${encode(query)}`, options).catch(() => {
    throw new Error("Studio does not answer. Its program may have ended.");
  });
  const text = await response.text();
  if (!response.ok) throw new Refusal(text);
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** @param {Subject} subject @param {object} action */
export async function act(subject, action) {
  const headers = { "content-type": "application/json" };
  await call("act", subject, { method: "POST", headers, body: JSON.stringify(action) });
}
