// One run: its tree, its panels, its timeline and its controls.

/** @import { Moment, RunView, Subject } from "./api.js" */
/** @import { State } from "./inspector.js" */
/** @import { Tree } from "./tree.js" */
import { Activity } from "./activity.js";
import { act, call, encode } from "./api.js";
import { stuckCard } from "./attention.js";
import { conversationPanel } from "./conversation.js";
import { ask, byId, clock, follow, heading, html, patch, report, setText } from "./dom.js";
import { nodePanel, statePanel } from "./inspector.js";
import { recall, remember } from "./place.js";
import { requestCards } from "./requests.js";
import { resultCard } from "./result.js";

export const ORDERS = ["pause", "resume", "step", "signal", "cancel"];

const scrub = /** @type {HTMLInputElement} */ (byId("scrub"));

export class RunPage {
  interval = 100;
  /** The stored step that is shown, or none for the present. @type {number?} */ #step = null;
  /** @type {RunView?} */ #view = null;
  /** @type {Moment?} */ #moment = null;
  /** @type {State} */ #state = { value: null, before: null, lack: null };
  #activity = new Activity();
  /** The activity up to the stored step that is shown. @type {Activity?} */ #pastActivity = null;
  /** What the open panel was last drawn from. */ #drawn = "";
  #subject;
  #tree;
  #refresh;

  /** @param {Subject} subject @param {Tree} tree @param {() => void} refresh @param {(run: string) => void} open */
  constructor(subject, tree, refresh, open) {
    this.#subject = subject;
    this.#tree = tree;
    this.#refresh = refresh;
    const place = recall(encode(subject));
    this.#step = place.step ?? null;
    tree.open(place.tree);
    scrub.min = "1";
    byId("timeline").hidden = true;
    for (const panel of ["requests", "node", "state", "conversation", "activity"]) byId(panel).replaceChildren();

    const give = (/** @type {string} */ order) => act(subject, { order }).then(refresh);
    for (const order of ORDERS) byId(order).onclick = () => report(give(order));
    byId("cancel").onclick = () =>
      ask(
        { title: `Cancel ${this.#view?.title}?`, label: "Its nodes are halted, and it ends.", verb: "Cancel the run" },
        () => give("cancel"),
      );
    byId("signal").onclick = () =>
      ask(
        {
          title: "Send a signal",
          choices: this.#view?.signals,
          label: "Its value, as JSON",
          text: "null",
          verb: "Send",
        },
        (text, name) => act(subject, { signal: { name, text } }),
      );
    scrub.oninput = () => this.#travel(scrub.valueAsNumber);
    byId("back").onclick = () => this.#travel(scrub.valueAsNumber - 1);
    byId("forward").onclick = () => this.#travel(scrub.valueAsNumber + 1);
    byId("present").onclick = () => this.#travel(null);
    byId("fork").onclick = () => {
      const step = scrub.valueAsNumber;
      const label = "The new run's id. Effects that came after this step happen again in it.";
      ask(
        { title: `Fork from step ${step}`, label, text: `${this.#view?.stored?.[0]}-from-${step}`, verb: "Fork" },
        async (text) => {
          await act(subject, { fork: { step, id: text.trim() } });
          open(text.trim());
        },
      );
    };
  }

  /** Remembers where the person is, for when they come back. */
  leave() {
    remember(encode(this.#subject), { step: this.#step, tree: this.#tree.place() });
  }

  /** @param {number?} step */
  #travel(step) {
    this.#step = step === null ? null : Math.max(Number(scrub.min), Math.min(step, Number(scrub.max)));
    scrub.value = String(this.#step ?? scrub.max);
    this.#refresh();
  }

  /** Asks the server, and gives the function that shows its answer. */
  async load() {
    const [step, had] = [this.#step, this.#moment];
    const wish = {
      step,
      node: this.#tree.chosen,
      shape: had?.shape ?? "",
      version: had?.version ?? "",
      seen: this.#activity.seen,
    };
    const view = /** @type {RunView} */ (await call("run", { ...this.#subject, ...wish }));
    return () => this.#show(view, step);
  }

  /** @param {RunView} view @param {number?} step */
  #show(view, step) {
    const moment = view.moment ?? this.#moment;
    if (!moment) return;
    byId("run").hidden = false;
    if (moment.version !== this.#moment?.version)
      this.#state = { value: moment.state, before: moment.step?.before ?? null, lack: moment.lack };
    [this.#view, this.#moment] = [view, moment];
    this.interval = moment.step ? 500 : 100;
    this.#activity.add(view.news);
    const pastNews = step === null ? null : moment.step?.news;
    this.#pastActivity = pastNews ? new Activity() : null;
    if (pastNews) this.#pastActivity?.add(pastNews);
    this.#showTimeline(view, moment, step);
    if (view.moment?.tree) this.#tree.load(view.moment.tree);
    this.#tree.setStatuses(moment.statuses);
    const isAnswered = step === null && moment.standing === "suspended" && !view.requests.length;
    const isUnknown = step === null && moment.standing === "running" && moment.step;
    const stuck = step === null && view.stuck;
    const standing = stuck ? "stuck" : isAnswered ? "answered" : isUnknown ? "unfinished" : moment.standing;
    heading(view.title, standing, (pastNews ?? view.news).tokens);
    byId("fork").hidden = !view.can_fork;
    for (const order of ORDERS) byId(order).hidden = !view.orders.includes(order);
    byId("signal").hidden = !view.signals.length;
    const isLast = step === null || step >= (view.stored?.[1] ?? 0);
    patch(byId("requests"), [
      stuck && stuckCard(this.#subject, stuck),
      ...requestCards(isLast ? view.requests : (moment.step?.requests ?? []), this.#subject, view.requests),
      resultCard(this.#tree, moment, this.#state.value, step === null ? view.ending : null),
    ]);
    const formats = Object.entries({ Mermaid: "mermaid", DOT: "dot", JSON: "json", Text: "text" });
    patch(
      byId("formats"),
      formats.map(([name, as]) =>
        html("a", { href: `api/export?${encode({ ...this.#subject, step, as })}`, target: "_blank" }, name),
      ),
    );
    this.drawPanel();
  }

  /** @param {RunView} view @param {Moment} moment @param {number?} step */
  #showTimeline({ stored }, moment, step) {
    byId("timeline").hidden = !stored;
    if (!stored) return;
    scrub.max = String(stored[1]);
    if (moment.step) scrub.min = String(moment.step.first);
    if (step === this.#step) scrub.value = String(step ?? scrub.max);
    byId("timeline").classList.toggle("past", step !== null);
    byId("present").setAttribute("aria-pressed", String(step === null));
    setText(
      byId("when"),
      step !== null && moment.step
        ? `Step ${moment.step.number} of ${stored[1]}, at ${clock(moment.step.time)}`
        : `Now, at step ${stored[1]}`,
    );
  }

  /** Draws the open panel, if what it shows has changed. */
  drawPanel() {
    const [tree, moment, state] = [this.#tree, this.#moment, this.#state];
    const panel = document.querySelector("[role=tabpanel]:not([hidden])");
    if (!moment || !panel) return;
    const activity = this.#pastActivity ?? this.#activity;
    const writing = (!this.#pastActivity && this.#view?.news.writing) || [];
    const isTicking = moment.chosen?.running && moment.chosen.measured;
    const redraw = () => this.drawPanel();
    /** @type {Record<string, [unknown, () => void]>} */
    const panels = {
      node: [
        [
          moment.version,
          moment.chosen,
          moment.failure,
          tree.chosen,
          tree.status(tree.chosen ?? 0),
          tree.key,
          isTicking && Date.now(),
        ],
        () => patch(panel, nodePanel(tree, moment, state, redraw)),
      ],
      state: [[moment.version, tree.key], () => patch(panel, statePanel(tree, moment, state, redraw))],
      conversation: [[moment.version, writing], () => follow(panel, conversationPanel(state.value, writing))],
      activity: [activity.seen, () => follow(panel, activity.panel())],
    };
    const [inputs, draw] = panels[panel.id];
    const drawn = JSON.stringify([panel.id, inputs]);
    if (drawn !== this.#drawn) draw();
    this.#drawn = drawn;
  }
}
