// The cards on which a person answers a run.

/** @import { RunRequest, Subject } from "./api.js" */
import { act, encode } from "./api.js";
import { ask, button, empty, html, pretty, report } from "./dom.js";

/** A card takes no press this soon after it has appeared, since that was meant for the one before. */
const ARMING_MS = 400;
const MAX_CARDS = 20;

/** @param {RunRequest} request @param {Subject} subject */
function answers({ id, kind, name, details }, subject) {
  const shown = performance.now();
  /** @param {string} action */
  const send = (action) => (/** @type {string} */ text) => act(subject, { [action]: { request: id, text } });
  const approve = () => performance.now() - shown > ARMING_MS && report(act(subject, { approve: { request: id } }));
  const deny = (verb = "Deny") =>
    button(verb, "danger", () =>
      ask({ title: `${verb} ${name}`, label: "The reason, which a model may be told", text: "", verb }, send("deny")),
    );
  /** @param {string} verb @param {string} kind @param {string} label */
  const value = (verb, kind, label) =>
    button(verb, kind, () => ask({ title: name, label, text: "", verb: "Send" }, send("value")));
  switch (kind) {
    case "approval":
      return [
        button("Approve", "primary", approve),
        button("Edit", "", () =>
          ask(
            {
              title: `Edit ${name}`,
              label: "Its arguments, as JSON",
              text: pretty(details),
              verb: "Approve with these",
            },
            send("edit"),
          ),
        ),
        deny(),
      ];
    case "question":
      return [value("Answer", "primary", `${pretty(details)}\n\nYour answer, as text or as JSON`), deny("Decline")];
    case "failed_undo":
      return [button("Try again", "primary", approve), deny("Go on without it")];
    case "decision":
      return [button("Run it", "", approve), value("It is done", "", "Its result, as JSON"), deny("Let it fail")];
    default:
      return [button("Run it again", "", approve), value("It happened", "", "Its result, as JSON"), deny("Give up")];
  }
}

/** @param {RunRequest} request @param {Subject?} subject Without one, it only shows what was asked then. */
function card(request, subject) {
  const { kind, name, note, details } = request;
  /** @type {Record<string, string>} */
  const titles = {
    approval: `Approve ${name}?`,
    question: `A question: ${name}`,
    failed_undo: `Could not undo ${name}`,
    decision: `Run ${name}?`,
  };
  const title = titles[kind] ?? `Did ${name} happen?`;
  const buttons = subject && answers(request, subject);
  // Buttons that are equal are kept from one drawing to the next, so each names what it answers.
  buttons?.forEach((element) => (element.dataset.answers = encode({ ...subject, request: request.id })));
  return html(
    "section",
    { class: "request", "aria-label": title },
    html("h2", {}, title),
    html("code", { class: "dim" }, request.path),
    note && html("p", {}, note),
    kind === "unknown_outcome" &&
      html("p", {}, "It was begun, and its end was never stored. Its key is ", html("code", {}, request.key)),
    // Never clipped: all that is approved must be seen.
    details !== null && html("pre", {}, pretty(details)),
    buttons ? html("div", { class: "buttons" }, ...buttons) : html("p", { class: "dim" }, "It was open at this step."),
  );
}

/** @param {RunRequest[]} requests @param {Subject} subject @param {RunRequest[]} open Those that can be answered now. */
export function requestCards(requests, subject, open = requests) {
  const isOpen = (/** @type {RunRequest} */ request) => open.some(({ id }) => id === request.id);
  const cards = requests.slice(0, MAX_CARDS).map((request) => card(request, isOpen(request) ? subject : null));
  const more = requests.length - cards.length;
  return more ? [...cards, empty(`${more} more requests show once these are answered.`)] : cards;
}
