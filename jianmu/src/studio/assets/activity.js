// Events, as a list.

/** @import { Entry, News, RunEvent } from "./api.js" */
import { hasParts } from "./api.js";
import { clip, clock, empty, html, pretty } from "./dom.js";

const MAX_ENTRIES = 300;

/** @param {unknown} value */
function text(value) {
  return typeof value === "string" ? value : pretty(value).replace(/\n */g, " ");
}

/** The name of a Rust enum's variant, and what it holds. @param {unknown} value @returns {[string, unknown]} */
function variant(value) {
  return hasParts(value) ? Object.entries(value)[0] : [String(value), null];
}

/** @param {RunEvent} event @returns {[string, unknown]} */
function answered({ name, answer }) {
  const [kind, reason] = variant(answer);
  /** @type {Record<string, string>} */
  const words = { approve: "was approved", edit: "was approved, with other arguments", deny: "was denied" };
  return [`${kind === "deny" ? "✕" : "✓"} ${name} ${words[kind] ?? "was answered"}`, reason];
}

/** @param {unknown} ending @returns {[string, unknown]} */
function turnEnded(ending) {
  const [kind, why] = variant(ending);
  if (kind === "answered") return ["✓ The turn ended", null];
  return [
    kind === "failed" ? "✕ The turn failed" : `■ The ${kind === "refused" ? "message" : "turn"} was ${kind}`,
    why,
  ];
}

/** A headline and a body. @param {RunEvent} event @returns {[string, unknown]} */
function summary(event) {
  const { type, path, agent, ...fields } = event;
  const tokens =
    typeof event.input_tokens === "number" ? `, ${event.input_tokens} tokens in, ${event.output_tokens} out` : "";
  switch (type) {
    case "log":
      return [`[${path.split("/").at(-1)}] ${event.message}`, null];
    case "model_started":
      return [`Asked ${event.model}`, null];
    case "model_finished":
      return [`The model answered${tokens}`, event.text];
    case "model_failed":
      return ["✕ The model failed", event.error];
    case "tool_started":
      return [`Called ${event.tool}`, event.arguments];
    case "tool_retrying":
      return [`Trying ${event.tool} again, attempt ${event.attempt}`, event.error];
    case "tool_denied":
      return [`✕ ${event.tool} was denied`, event.reason];
    case "tool_finished":
      return [`${event.is_error ? "✕ Error from" : "Result of"} ${event.tool}`, event.result];
    case "evaluated":
      return [`Scored ${event.score} of 10`, event.reflection];
    case "requested":
      return [`? ${agent ?? "The run"} asks about ${hasParts(event.request) ? event.request.name : "a call"}`, null];
    case "answered":
      return answered(event);
    case "message_taken":
      return ["The user said", event.text];
    case "turn_ended":
      return turnEnded(event.ending);
    case "signal_taken":
      return [`Took the signal ${event.signal}`, null];
    case "signal_dropped":
      return [`Dropped the signal ${event.signal}`, null];
    case "signal_unreadable":
      return [`✕ The signal ${event.signal} does not fit its type`, event.error];
    case "agent_killed":
      return [`■ ${agent} was cancelled`, null];
    case "mail_taken":
      return [`${agent} ← ${event.from ?? "the host"}`, event.payload];
    case "run_finished":
      if (event.is_cancelled) return ["■ The run was cancelled", null];
      return [event.status === "success" ? "✓ The run succeeded" : "✕ The run failed", null];
    case "mail_sent":
      return [`${agent ?? "The host"} → ${String(event.to).replaceAll("`", "")}`, event.payload];
    case "mail_set_aside":
      return [`✕ Mail for ${agent} became a dead letter`, event.reason];
    case "agent_spawned":
      return [`${agent} was spawned by ${event.parent ?? "the host"}`, null];
    case "agent_restarting":
      return [`${agent} restarts`, event.error];
    case "agent_ended":
      return [`${event.error ? "✕" : "✓"} ${agent} ended`, event.error];
    case "swarm_idle":
      return ["All agents wait", null];
    case "custom":
      return [String(event.name), event.payload];
    case "missed":
      return [`${event.count} events came too fast to be shown`, null];
    default:
      return [
        `${agent ?? ""} ${type.replace("agent_", "").replaceAll("_", " ")}`,
        Object.keys(fields).length ? fields : null,
      ];
  }
}

export class Activity {
  /** The number of the latest entry that has come. */
  seen = 0;
  /** @type {Entry[]} */ #entries = [];

  /** @param {News} news @param {(event: RunEvent) => boolean} wanted */
  add(news, wanted = () => true) {
    const fresh = news.entries.filter((entry) => entry.number > this.seen && wanted(entry.event));
    this.#entries = [...this.#entries, ...fresh].slice(-MAX_ENTRIES);
    this.seen = Math.max(this.seen, news.count);
  }

  /** @param {(agent: string) => string} [address] Gives the page of an agent. */
  panel(address) {
    const rows = this.#entries.map(({ time, event }) => {
      const [headline, body] = summary(event);
      return html(
        "div",
        { class: "item", "data-type": event.type, title: event.path },
        html(
          "div",
          { class: "row" },
          address && event.agent ? html("a", { href: address(event.agent) }, headline) : html("span", {}, headline),
          html("span", { class: "dim end" }, clock(time)),
        ),
        body !== null && body !== "" && html("pre", {}, clip(text(body))),
      );
    });
    return rows.length ? rows : [empty("No events. A run has them if a worker runs it, or this process watches it.")];
  }
}
