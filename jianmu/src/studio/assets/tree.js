// The tree as SVG: layout, statuses, pan, zoom, folding and the keyboard.

/** @import { TreeNode } from "./api.js" */
/** @import { TreePlace } from "./place.js" */
import { SIGNS, byId, clip, setText, svg } from "./dom.js";

const [WIDTH, HEIGHT, COLUMN, ROW] = [168, 40, 194, 54];
/** The smallest scale that it picks by itself. Below that, the labels are hard to read. */
const LEGIBLE = 0.93;
const STATUSES = /** @type {Record<string, string>} */ ({
  i: "idle",
  r: "running",
  s: "success",
  f: "failure",
  h: "halted",
});

/** @typedef {{ x: number, y: number, group: SVGElement, sign: SVGElement, uses: SVGElement, edge: SVGElement? }} Drawn */

/** Whether one key is the other, or lies inside it. @param {string} a @param {string} b */
export function overlaps(a, b) {
  return `${a}.`.startsWith(`${b}.`) || `${b}.`.startsWith(`${a}.`);
}

export class Tree {
  /** @type {TreeNode[]} */ nodes = [];
  /** @type {number?} */ chosen = null;
  /** @type {string?} */ key = null;
  /** @type {number[][]} */ #children = [];
  /** @type {Set<number>} */ #folded = new Set();
  /** The visible nodes, depth first. @type {Map<number, Drawn>} */ #drawn = new Map();
  #statuses = "";
  #view = { x: 0, y: 0, scale: 1 };
  /** Whether the person has panned or zoomed. Until then, the view follows the window and the run. */
  #isMoved = false;
  /** Where the person was, until there are nodes to go back to. @type {TreePlace | undefined} */ #wanted;
  #size = { width: 0, height: 0 };
  #canvas = byId("tree");
  #layer = svg("g", { role: "none" });
  #onChoose;

  /** @param {() => void} onChoose */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    this.#canvas.append(this.#layer);
    this.#canvas.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = this.#canvas.getBoundingClientRect();
      this.#zoom(Math.exp(-event.deltaY / 500), event.clientX - left, event.clientY - top);
    });
    addEventListener("resize", () => this.#isMoved || this.#frame());
    byId("zoom-in").onclick = () => this.#zoom(1.25);
    byId("zoom-out").onclick = () => this.#zoom(0.8);
    byId("fit").onclick = () => this.#fit(0);
    byId("unfold").onclick = () => {
      this.#folded.clear();
      this.#draw();
      this.#frame();
    };
  }

  /** Empties it, for another run. @param {TreePlace | undefined} place */
  open(place) {
    this.load([]);
    this.#wanted = place ?? { chosen: null, folded: null, view: null };
  }

  /** @returns {TreePlace} */
  place() {
    const path = (/** @type {number} */ id) => this.nodes[id].path;
    return (
      this.#wanted ?? {
        chosen: this.chosen === null ? null : path(this.chosen),
        folded: [...this.#folded].map(path),
        view: this.#isMoved ? this.#view : null,
      }
    );
  }

  /** Keeps the person's place, as far as the new nodes have it. @param {TreeNode[]} nodes */
  load(nodes) {
    const { chosen, folded, view } = (this.#wanted = this.place());
    if (nodes.length) this.#wanted = undefined;
    const found = nodes.findIndex(({ path }) => path === chosen);
    this.nodes = nodes;
    this.chosen = found < 0 ? null : found;
    this.key = null;
    this.#statuses = "";
    this.#children = nodes.map(() => []);
    nodes.forEach((node, id) => node.parent !== null && this.#children[node.parent].push(id));
    // A subtree is a detail of its caller.
    const isFolded = (/** @type {number} */ id) =>
      folded?.includes(nodes[id].path) ?? (id > 0 && nodes[id].is_function);
    this.#folded = new Set([...nodes.keys()].filter((id) => this.#children[id].length && isFolded(id)));
    this.#draw();
    this.#frame();
    if (view) this.#view = { ...view };
    if (view) this.#move(0, 0);
  }

  /** Shows all that is legible, and of a larger tree the part that matters. */
  #frame() {
    this.#fit(LEGIBLE);
    this.#isMoved = false;
    const isActive = (/** @type {number} */ id) => ["running", "failure"].includes(this.status(id));
    const wanted = this.chosen ?? (isActive(0) ? [...this.#drawn.keys()].findLast(isActive) : undefined);
    if (wanted !== undefined) this.#reveal(wanted);
  }

  /** @param {number} id */
  status(id) {
    return STATUSES[this.#statuses[id]] ?? "idle";
  }

  /** Repaints only the nodes whose letters have changed. @param {string} statuses */
  setStatuses(statuses) {
    const before = this.#statuses;
    this.#statuses = statuses;
    for (const [id, drawn] of this.#drawn) if (before[id] !== statuses[id]) this.#paint(id, drawn);
    if (!before && statuses && !this.#isMoved) this.#frame();
  }

  /** @param {number} id */
  choose(id) {
    const above = [];
    for (let parent = this.nodes[id].parent; parent !== null; parent = this.nodes[parent].parent) above.push(parent);
    if (above.filter((parent) => this.#folded.delete(parent)).length) this.#draw();
    this.#drawn.get(this.chosen ?? -1)?.group.setAttribute("aria-selected", "false");
    this.#drawn.get(id)?.group.setAttribute("aria-selected", "true");
    this.#canvas.setAttribute("aria-activedescendant", `node-${id}`);
    this.chosen = id;
    this.#reveal(id);
    this.#onChoose();
  }

  /** Lights up the readers and writers of a key of the state, or none. @param {string?} key */
  light(key) {
    this.key = key;
    this.#layer.classList.toggle("lit", key !== null);
    for (const [id, { group, uses }] of this.#drawn) {
      const below = this.#folded.has(id) ? this.#descendants(id) : [id];
      const ports = below.flatMap((node) => this.nodes[node].ports);
      const used = ports.filter((port) => key !== null && port.state_key && overlaps(port.state_key, key));
      const verb = used.some((port) => port.writes) ? "writes" : used.length ? "reads" : "";
      if (verb) group.dataset.uses = verb;
      else delete group.dataset.uses;
      setText(uses, verb);
    }
  }

  /** A node and all below it. @param {number} id @returns {number[]} */
  #descendants(id) {
    return [id, ...this.#children[id].flatMap((child) => this.#descendants(child))];
  }

  #draw() {
    /** @type {Map<number, { x: number, y: number }>} */
    const places = new Map();
    let [rows, columns] = [0, 0];
    /** @param {number} id @param {number} depth @returns {number} */
    const place = (id, depth) => {
      const spot = { x: depth * COLUMN, y: 0 };
      places.set(id, spot);
      columns = Math.max(columns, depth);
      const ys = this.#folded.has(id) ? [] : this.#children[id].map((child) => place(child, depth + 1));
      // A parent of a long list stays near its top, where the reader starts.
      spot.y = ys.length ? Math.min((ys[0] + ys[ys.length - 1]) / 2, ys[0] + 6 * ROW) : rows++ * ROW;
      return spot.y;
    };
    if (this.nodes.length) place(0, 0);
    this.#size = { width: columns * COLUMN + WIDTH + 12, height: (rows - 1) * ROW + HEIGHT };

    const [edges, groups] = [svg("g", { "aria-hidden": true }), svg("g", { role: "none" })];
    this.#drawn = new Map();
    for (const [id, { x, y }] of places) {
      const from = places.get(this.nodes[id].parent ?? -1);
      const edge = from
        ? svg("path", {
            class: "edge",
            d: `M${from.x + WIDTH} ${from.y + HEIGHT / 2}H${x - 10}V${y + HEIGHT / 2}H${x}`,
          })
        : null;
      const drawn = { x, y, edge, ...this.#box(id, x, y) };
      this.#drawn.set(id, drawn);
      this.#paint(id, drawn);
      if (edge) edges.append(edge);
      groups.append(drawn.group);
    }
    this.#layer.replaceChildren(edges, groups);
    this.light(this.key);
  }

  /** @param {number} id @param {number} x @param {number} y */
  #box(id, x, y) {
    const node = this.nodes[id];
    const keys = (/** @type {boolean} */ writes) =>
      node.ports
        .filter((port) => port.key && port.writes === writes)
        .map((port) => port.key)
        .join(", ");
    const wiring = [keys(false), keys(true) && `→ ${keys(true)}`].filter(Boolean).join(" ");
    const arm = node.arm && (/^(then|else|undo)\b/.exec(node.arm)?.[0] ?? `if ${node.arm}`);
    const detail = arm || wiring || node.limit || (node.kind === node.name ? "" : node.kind);
    const radius = node.is_function ? 6 : HEIGHT / 2;
    const sign = svg("text", { class: "sign", x: 15, y: 25 });
    const uses = svg("text", { class: "uses", x: WIDTH + 14, y: 12 });
    const group = svg(
      "g",
      {
        id: `node-${id}`,
        class: "node",
        role: "treeitem",
        transform: `translate(${x} ${y})`,
        "data-path": node.path,
        "aria-level": x / COLUMN + 1,
        "aria-selected": id === this.chosen,
      },
      svg("title", {}, node.path),
      svg("rect", { class: "ring", x: -4, y: -4, width: WIDTH + 8, height: HEIGHT + 8, rx: radius + 4 }),
      svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: radius }),
      sign,
      svg("text", { class: "name", x: 26, y: detail ? 17 : 25 }, clip(node.name, 17)),
      detail && svg("text", { class: "detail", x: 26, y: 32 }, clip(detail, 21)),
      uses,
    );
    if (this.#children[id].length) {
      const isFolded = this.#folded.has(id);
      group.setAttribute("aria-expanded", String(!isFolded));
      group.append(
        svg(
          "g",
          { class: "fold", transform: `translate(${WIDTH + 2} ${HEIGHT / 2})` },
          svg("circle", { r: 8 }),
          svg("text", { y: 4.5 }, isFolded ? "+" : "−"),
        ),
      );
    }
    return { group, sign, uses };
  }

  /** @param {number} id @param {Drawn} drawn */
  #paint(id, { group, sign, edge }) {
    const status = this.status(id);
    group.dataset.status = status;
    group.setAttribute("aria-label", `${this.nodes[id].name}, ${status}`);
    sign.textContent = SIGNS[status];
    if (!edge) return;
    edge.dataset.status = status;
    // Siblings share a stretch of line, on which the running one must lie on top.
    if (status === "running") edge.parentNode?.append(edge);
  }

  /** Folds or unfolds a node, which stays where it is on the screen. @param {number} id */
  #toggle(id) {
    const before = this.#drawn.get(id)?.y ?? 0;
    if (!this.#folded.delete(id)) this.#folded.add(id);
    this.#draw();
    this.#pan(0, (before - (this.#drawn.get(id)?.y ?? 0)) * this.#view.scale);
  }

  /** @param {number} dx @param {number} dy */
  #pan(dx, dy) {
    const view = this.#view;
    [view.x, view.y] = [view.x + dx, view.y + dy];
    this.#layer.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  }

  /** Pans, because the person asks for that. @param {number} dx @param {number} dy */
  #move(dx, dy) {
    this.#isMoved = true;
    this.#pan(dx, dy);
  }

  /** @param {number} factor */
  #zoom(factor, x = this.#canvas.clientWidth / 2, y = this.#canvas.clientHeight / 2) {
    const view = this.#view;
    const ratio = Math.min(3, Math.max(0.01, view.scale * factor)) / view.scale;
    view.scale *= ratio;
    this.#move((x - view.x) * (1 - ratio), (y - view.y) * (1 - ratio));
  }

  /** @param {number} least The smallest scale, below which it shows the top left instead. */
  #fit(least) {
    const [width, height] = [this.#canvas.clientWidth - 40, this.#canvas.clientHeight - 84];
    const scale = Math.max(least, 0.01, Math.min(1.1, width / this.#size.width, height / this.#size.height));
    this.#view = { x: 20, y: 60, scale };
    this.#move(Math.max(0, width - this.#size.width * scale) / 2, Math.max(0, height - this.#size.height * scale) / 2);
  }

  /** @param {number} id */
  #reveal(id) {
    const [drawn, { x, y, scale }] = [this.#drawn.get(id), this.#view];
    /** @param {number} start @param {number} length @param {number} room */
    const shift = (start, length, room) => Math.max(-start, Math.min(0, room - start - length));
    if (drawn)
      this.#pan(
        shift(x + drawn.x * scale, WIDTH * scale + 12, this.#canvas.clientWidth),
        shift(y + drawn.y * scale - 50, HEIGHT * scale + 58, this.#canvas.clientHeight),
      );
  }

  /** A press that does not move is a click. @param {PointerEvent} start */
  #drag(start) {
    const target = /** @type {Element} */ (start.target);
    let [last, distance] = [start, 0];
    this.#canvas.setPointerCapture(start.pointerId);
    this.#canvas.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      [last, distance] = [event, distance + Math.hypot(dx, dy)];
      if (distance >= 4) this.#move(dx, dy);
    };
    this.#canvas.onpointerup = this.#canvas.onpointercancel = () => {
      this.#canvas.onpointermove = this.#canvas.onpointerup = this.#canvas.onpointercancel = null;
      const node = distance < 4 && target.closest(".node");
      if (!node) return;
      const id = Number(node.id.slice("node-".length));
      if (target.closest(".fold")) this.#toggle(id);
      else this.choose(id);
    };
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const visible = [...this.#drawn.keys()];
    const id = this.chosen !== null && this.#drawn.has(this.chosen) ? this.chosen : null;
    const at = visible.indexOf(id ?? -1);
    const isOpen = id !== null && this.#children[id].length > 0 && !this.#folded.has(id);
    const go = (/** @type {number | null | undefined} */ next) => typeof next === "number" && this.choose(next);
    /** @type {Record<string, (() => unknown) | undefined>} */
    const keys = {
      ArrowDown: () => (event.shiftKey ? this.#move(0, -80) : go(visible[at + 1])),
      ArrowUp: () => (event.shiftKey ? this.#move(0, 80) : go(visible[Math.max(0, at - 1)])),
      ArrowRight: () =>
        event.shiftKey
          ? this.#move(-80, 0)
          : id === null
            ? go(visible[0])
            : this.#folded.has(id)
              ? this.#toggle(id)
              : go(this.#children[id][0]),
      ArrowLeft: () =>
        event.shiftKey
          ? this.#move(80, 0)
          : id === null
            ? go(visible[0])
            : isOpen
              ? this.#toggle(id)
              : go(this.nodes[id].parent),
      Home: () => go(visible[0]),
      End: () => go(visible.at(-1)),
      "+": () => this.#zoom(1.25),
      "=": () => this.#zoom(1.25),
      "-": () => this.#zoom(0.8),
      0: () => this.#fit(0),
    };
    const action = event.ctrlKey || event.metaKey || event.altKey ? undefined : keys[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
