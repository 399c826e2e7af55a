// The list of runs, the tabs, the theme, and the loop that asks the server.

/** @import { Attention, Index, Subject } from "./api.js" */
import { Refusal, call, encode } from "./api.js";
import { AttentionPage } from "./attention.js";
import { SIGNS, byId, describe, empty, heading, html, keepingFocus, patch, setText } from "./dom.js";
import { ORDERS, RunPage } from "./run.js";
import { SwarmPage } from "./swarm.js";
import { Tree } from "./tree.js";

const search = /** @type {HTMLInputElement} */ (byId("search"));
const tabs = [...byId("tabs").children].map((tab) => byId(tab.id));

/** @type {RunPage | SwarmPage | AttentionPage | null} */
let page = null;
/** @type {Index} */
let index = { runners: [], stores: [], swarms: [] };

/**
 * Does `work` again and again, one at a time, with the pause that it gives. The result cuts a pause short.
 * @param {() => Promise<number>} work
 */
function repeat(work) {
  let [wake, isWanted] = [() => {}, false];
  void (async () => {
    for (;;) {
      isWanted = false;
      const pause = await work();
      if (isWanted) continue;
      await new Promise((resolve) => {
        wake = () => resolve(null);
        setTimeout(wake, document.hidden ? 2000 : pause);
      });
    }
  })();
  return () => {
    isWanted = true;
    wake();
  };
}

const refresh = repeat(async () => {
  const asked = page;
  let trouble = "";
  try {
    const show = await asked?.load();
    if (page === asked && show) keepingFocus(show);
  } catch (error) {
    trouble = page === asked ? describe(error) : "";
    if (trouble && error instanceof Refusal) {
      // What is on the page is not true any more.
      for (const id of [...ORDERS, "run"]) byId(id).hidden = true;
      heading(new URLSearchParams(location.hash.slice(1)).get("id") || "This run", null, null);
    }
  }
  byId("offline").hidden = !trouble;
  setText(byId("offline"), trouble);
  return trouble ? 1000 : (asked?.interval ?? 1000);
});

const tree = new Tree(() => {
  openTab(byId("tab-node"));
  refresh();
});

/** @param {HTMLElement} chosen */
function openTab(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", String(tab === chosen));
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(tab.getAttribute("aria-controls") ?? "").hidden = tab !== chosen;
  }
  sessionStorage.setItem("tab", chosen.id);
  if (page instanceof RunPage) page.drawPanel();
}

/** @param {string} kind @param {number} source */
function address(kind, source, id = "") {
  return `#${encode({ kind, source, id })}`;
}

/** @param {string} href @param {string} name @param {string} standing */
function link(href, name, standing) {
  const sign = html(
    "span",
    { class: "sign", "data-status": standing, role: "img", "aria-label": standing },
    SIGNS[standing] ?? "⁂",
  );
  return html("a", { href, title: name, "aria-current": href === location.hash }, sign, html("span", {}, name));
}

function drawIndex() {
  /** @param {string} title @param {import("./dom.js").Child[]} rows */
  const group = (title, rows) => html("div", {}, ...(rows.some(Boolean) ? [html("h3", {}, title), ...rows] : []));
  const stores = index.stores.map(({ runs, total, error }, source) =>
    group(index.stores.length > 1 ? `Store ${source + 1}` : "Stored runs", [
      ...runs.map((run) =>
        link(address("store", source, run.id), run.id, run.standing === "running" ? "unfinished" : run.standing),
      ),
      total > runs.length && empty(`${total - runs.length} more; search for them.`),
      error && html("p", { class: "failure" }, error),
    ]),
  );
  patch(byId("index"), [
    group(
      "In this process",
      index.runners.map((runner) => link(address("runner", runner.source), runner.name, runner.standing)),
    ),
    group(
      "Swarms",
      index.swarms.map((name, source) => name !== null && link(address("swarm", source), name, "swarm")),
    ),
    ...stores,
    search.value &&
      !index.runners.length &&
      !index.swarms.some(Boolean) &&
      !index.stores.some(({ total }) => total) &&
      empty("Nothing has that name."),
  ]);
}

/** A fork that the host may be about to run. @type {{run: string, shownAt: string}?} */
let fork = null;

async function loadIndex() {
  index = /** @type {Index} */ (await call("index", { text: search.value }));
  const runner = fork?.shownAt === location.hash && index.runners.find(({ run }) => run === fork?.run);
  if (runner) {
    fork = null;
    location.replace(address("runner", runner.source));
  }
  drawIndex();
  const { total } = /** @type {Attention} */ (await call("attention", {}));
  setText(byId("needs-count"), total ? String(total) : "");
}

/** Goes to a run that has just been forked, if anything shows it. @param {string} run */
async function openFork(run) {
  search.value = "";
  const { runners, stores } = /** @type {Index} */ (await call("index", { text: run }));
  const store = stores.findIndex(({ runs }) => runs.some(({ id }) => id === run));
  const runner = runners.find((runner) => runner.run === run);
  if (runner) location.hash = address("runner", runner.source);
  else if (store >= 0) location.hash = address("store", store, run);
  fork = runner ? null : { run, shownAt: location.hash };
  refreshIndex();
}

function route() {
  /** @type {HTMLDialogElement} */ (byId("ask")).close();
  const query = new URLSearchParams(location.hash.slice(1));
  /** @type {Subject} */
  const subject = { kind: query.get("kind") ?? "", source: query.get("source") ?? "0", id: query.get("id") ?? "" };
  const kind = subject.kind === "attention" ? "attention" : subject.kind === "swarm" && !subject.id ? "swarm" : "run";
  if (page instanceof RunPage) page.leave();
  for (const id of ["attention", "swarm", "run"]) byId(id).hidden = id !== kind || !subject.kind;
  for (const id of [...ORDERS, "notice", "offline"]) byId(id).hidden = true;
  byId("needs").setAttribute("aria-current", String(kind === "attention"));
  if (kind === "attention") page = new AttentionPage();
  else if (kind === "swarm") page = new SwarmPage(subject);
  else page = subject.kind ? new RunPage(subject, tree, refresh, (run) => void openFork(run)) : null;
  drawIndex();
  refresh();
}

const refreshIndex = repeat(async () => {
  // The run's own loop says when the server is away.
  await loadIndex().catch(() => {});
  const first = byId("index").querySelector("a");
  if (!location.hash && first) location.replace(first.href);
  return 1000;
});

/** @param {string?} theme */
function setTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

byId("theme").onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark");
};
tabs.forEach((tab, at) => {
  tab.onclick = () => openTab(tab);
  tab.onkeydown = ({ key }) => {
    const next = key === "ArrowRight" ? tabs[(at + 1) % tabs.length] : key === "ArrowLeft" ? tabs.at(at - 1) : null;
    next?.focus();
    next?.click();
  };
});
byId("skip").onclick = () => {
  const wanted = document.querySelector("main:not([hidden]) :is(#requests button, #agents a)");
  (wanted instanceof HTMLElement ? wanted : byId("tree")).focus();
};
const closeExport = () => byId("export").removeAttribute("open");
addEventListener("keydown", ({ key }) => key === "Escape" && closeExport());
addEventListener("click", ({ target }) => (target instanceof Element && target.closest("summary")) || closeExport());
addEventListener("focusin", ({ target }) => (target instanceof Element && target.closest("#export")) || closeExport());
search.oninput = refreshIndex;
addEventListener("pagehide", () => page instanceof RunPage && page.leave());
addEventListener("hashchange", route);
setTheme(localStorage.getItem("theme"));
openTab(tabs.find(({ id }) => id === sessionStorage.getItem("tab")) ?? tabs[0]);
route();
