// A swarm's agents and mail.

/** @import { Agent, Subject, SwarmView } from "./api.js" */
import { Activity } from "./activity.js";
import { call, encode } from "./api.js";
import { byId, empty, follow, heading, html, patch, pill, setText } from "./dom.js";

/** @param {Agent} agent */
function standing({ paused, asks, waits, here }) {
  if (paused) return pill("paused");
  if (asks) return pill("suspended");
  if (!here) return pill("idle", "in another process");
  return waits.length ? pill("idle", `waits for ${waits.join(", ").replaceAll("`", "")}`) : pill("running");
}

export class SwarmPage {
  interval = 500;
  #activity = new Activity();
  #subject;

  /** @param {Subject} subject */
  constructor(subject) {
    this.#subject = subject;
  }

  /** Asks the server, and gives the function that shows its answer. */
  async load() {
    const view = /** @type {SwarmView} */ (
      await call("swarm", { source: this.#subject.source, seen: this.#activity.seen })
    );
    return () => this.#show(view);
  }

  /** @param {SwarmView} view */
  #show({ title, agents, total, news }) {
    heading(title, null, news.tokens);
    setText(
      byId("agents-title"),
      total > agents.length ? `The first ${agents.length} of ${total.toLocaleString()} agents` : `Agents (${total})`,
    );
    const cell = (/** @type {import("./dom.js").Child} */ content) => html("td", {}, content);
    const address = (/** @type {string} */ id) => `#${encode({ ...this.#subject, id })}`;
    const rows = agents.map((agent) =>
      html(
        "tr",
        {},
        cell(html("a", { href: address(agent.id) }, agent.id)),
        cell(agent.role),
        cell(agent.parent ?? "the host"),
        cell(standing(agent)),
      ),
    );
    const head = html(
      "tr",
      {},
      ...["Agent", "Role", "Spawned by", "Now"].map((name) => html("th", { scope: "col" }, name)),
    );
    patch(byId("agents"), [
      rows.length
        ? html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows))
        : empty("No agent is alive."),
    ]);
    this.#activity.add(news, ({ type }) => /^(mail_se|agent|limit|log|custom|missed|requested|answered)/.test(type));
    follow(byId("mail"), this.#activity.panel(address));
  }
}
