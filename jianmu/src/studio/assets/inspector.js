// The panels on a node and on the state.

/** @import { Moment } from "./api.js" */
/** @import { Tree } from "./tree.js" */
/** @typedef {{ value: unknown, before: unknown, lack: string? }} State */
import { hasParts } from "./api.js";
import { block, button, empty, html, pill, pretty } from "./dom.js";
import { overlaps } from "./tree.js";

const MAX_CHANGES = 100;

/** @param {unknown} state @param {string} key */
export function valueAt(state, key) {
  return key.split(".").reduce((value, field) => (hasParts(value) ? value[field] : undefined), state);
}

/** @param {number} seconds */
function duration(seconds) {
  const [factor, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${(seconds * factor).toFixed(1)} ${unit}`;
}

/** @param {string} key @param {Tree} tree @param {() => void} redraw */
function keyButton(key, tree, redraw) {
  const element = button(key, "key", () => {
    tree.light(tree.key === key ? null : key);
    redraw();
    document
      .querySelector("aside")
      ?.querySelectorAll("button.key")
      .forEach((other) => {
        if (other.textContent === key && other instanceof HTMLElement && other.offsetParent) other.focus();
      });
  });
  element.setAttribute("aria-pressed", String(tree.key === key));
  element.title = "Light up its readers and writers";
  return element;
}

/** @param {Tree} tree @param {Moment} moment @param {State} state @param {() => void} redraw */
export function nodePanel(tree, moment, state, redraw) {
  /** @param {{ path: string, message: string }} failure @param {string} title */
  const explain = (failure, title) => [
    html("h3", {}, title),
    html("p", { class: "failure" }, failure.message),
    html("code", { class: "dim" }, failure.path),
  ];
  if (tree.chosen === null) {
    return [
      ...(moment.failure ? explain(moment.failure, "Why the run failed") : []),
      empty("Choose a node to see its ports, values and time."),
    ];
  }
  const [node, status] = [tree.nodes[tree.chosen], tree.status(tree.chosen)];
  const chosen = moment.chosen?.node === tree.chosen ? moment.chosen : null;
  const failed = `${moment.failure?.path.replace(/\[\d+\]/g, "")}/`;
  const failure =
    chosen?.failure ?? (status === "failure" && failed.startsWith(`${node.path}/`) ? moment.failure : null);
  const since = chosen?.running && chosen.measured ? Math.max(0, Date.now() - chosen.measured) / 1000 : 0;
  const facts = Object.entries({
    Kind: node.limit ? `${node.kind}(${node.limit})` : node.kind,
    Arm: node.arm,
    Path: node.path,
    Source: node.source && `${node.source.file}:${node.source.line}:${node.source.column}`,
    Time: typeof chosen?.seconds === "number" && duration(chosen.seconds + since) + (chosen.running ? " so far" : ""),
    Entries: chosen && `${chosen.entries.toLocaleString()}${chosen.running > 1 ? `, ${chosen.running} running` : ""}`,
    Failures: chosen?.failures ? chosen.failures.toLocaleString() : null,
    Earlier: status === "idle" && chosen?.last !== "idle" && chosen?.last,
  });
  const ports = node.ports.map((port) =>
    html(
      "div",
      { class: "item" },
      html(
        "div",
        { class: "row" },
        html("strong", {}, port.name ?? (port.writes ? "result" : "key")),
        html("span", { class: "dim" }, !port.key ? "a constant, or an item" : port.writes ? "writes" : "reads"),
        port.state_key
          ? keyButton(port.state_key, tree, redraw)
          : port.key && html("span", { class: "dim" }, `${port.key}, inside a subtree`),
      ),
      port.state_key && !state.lack && block(valueAt(state.value, port.state_key)),
    ),
  );
  return [
    html("div", { class: "row" }, html("h2", {}, node.name), pill(status)),
    html("p", {}, node.doc),
    html(
      "dl",
      {},
      ...facts.flatMap(([name, fact]) => (fact ? [html("dt", {}, name), html("dd", {}, html("code", {}, fact))] : [])),
    ),
    html(
      "div",
      {},
      ...(failure ? explain(failure, status === "failure" ? "Why it failed" : "Why it last failed") : []),
    ),
    ports.length > 0 && html("h3", {}, "Ports"),
    ...ports,
  ];
}

/**
 * The innermost values that differ.
 * @param {unknown} before @param {unknown} after @param {string} path
 * @returns {Generator<{ path: string, before: unknown, after: unknown }>}
 */
function* differences(before, after, path) {
  if (hasParts(before) && hasParts(after) && Array.isArray(before) === Array.isArray(after)) {
    for (const part of new Set([...Object.keys(before), ...Object.keys(after)])) {
      yield* differences(
        before[part],
        after[part],
        Array.isArray(after) ? `${path}[${part}]` : path ? `${path}.${part}` : part,
      );
    }
  } else if (before !== after && pretty(before) !== pretty(after)) {
    yield { path, before, after };
  }
}

/** @param {State} state */
function changes({ before, value }) {
  const found = [];
  for (const change of differences(before, value, "")) {
    if (found.length === MAX_CHANGES) return [...found, empty("Further changes are left out.")];
    /** @param {string} tag @param {string} mark @param {unknown} side */
    const line = (tag, mark, side) => {
      const text = block(side);
      text.prepend(`${mark} `);
      return side !== undefined && html(tag, {}, text);
    };
    found.push(
      html(
        "div",
        { class: "item change" },
        html("code", {}, change.path),
        line("del", "−", change.before),
        line("ins", "+", change.after),
      ),
    );
  }
  return found.length ? found : [html("p", { class: "dim" }, "The state did not change.")];
}

/** @param {Tree} tree @param {Moment} moment @param {State} state @param {() => void} redraw */
export function statePanel(tree, moment, state, redraw) {
  const wired = tree.nodes.flatMap((node) => node.ports.flatMap((port) => port.state_key?.split(".", 1) ?? []));
  const keys = new Set([...(hasParts(state.value) ? Object.keys(state.value) : []), ...wired]);
  /** @param {string} key @param {boolean} writes */
  const users = (key, writes) => {
    const using = tree.nodes.filter((node) =>
      node.ports.some((port) => port.writes === writes && port.state_key && overlaps(port.state_key, key)),
    );
    const names = [...new Set(using.map((node) => node.name))];
    return (
      names.length > 0 &&
      html(
        "p",
        { class: "dim" },
        `${writes ? "Written" : "Read"} by ${names.slice(0, 12).join(", ")}${names.length > 12 ? "…" : ""}`,
      )
    );
  };
  const rows = [...keys].map((key) =>
    html(
      "div",
      { class: "item" },
      keyButton(key, tree, redraw),
      tree.key === key && html("div", {}, users(key, true), users(key, false)),
      !state.lack && block(valueAt(state.value, key)),
    ),
  );
  const changed =
    moment.step && state.before !== null && !state.lack
      ? [html("h3", {}, `Changed in step ${moment.step.number}`), ...changes(state)]
      : [];
  return [
    html("div", {}, ...changed),
    html("h3", {}, "Keys"),
    html("p", { class: "dim" }, state.lack),
    ...(rows.length ? rows : [empty("The state has no keys.")]),
  ];
}
