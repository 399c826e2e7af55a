// All open requests and stuck runs, in one list.

/** @import { Attention, Subject } from "./api.js" */
import { act, call, encode } from "./api.js";
import { button, byId, empty, heading, html, patch, report } from "./dom.js";
import { requestCards } from "./requests.js";

/** @param {Subject} subject @param {string} name */
function title(subject, name) {
  return html("h2", {}, html("a", { href: `#${encode(subject)}` }, name));
}

/** @param {Subject} subject @param {string} reason */
export function stuckCard(subject, reason) {
  const retry = button("Retry", "primary", () => report(act(subject, { order: "retry" })));
  // Buttons that are equal are kept from one drawing to the next, so each names its run.
  retry.dataset.run = encode(subject);
  return html(
    "section",
    { class: "request stuck" },
    html("h2", {}, "It is stuck"),
    html("p", {}, reason),
    html("div", { class: "buttons" }, retry),
  );
}

export class AttentionPage {
  interval = 1000;

  /** Asks the server, and gives the function that shows its answer. */
  async load() {
    const { asking, stuck, total } = /** @type {Attention} */ (await call("attention", {}));
    const rows = [
      ...stuck.map(({ subject, name, reason }) => html("div", {}, title(subject, name), stuckCard(subject, reason))),
      ...asking.map(({ subject, name, requests }) =>
        html("div", {}, title(subject, name), ...requestCards(requests, subject)),
      ),
    ];
    return () => {
      heading("Needs attention", null, null);
      patch(byId("attention"), [
        ...(rows.length ? rows : [empty("No request is open, and no run is stuck.")]),
        total > rows.length && empty(`${total - rows.length} more runs show once these are settled.`),
      ]);
    };
  }
}
