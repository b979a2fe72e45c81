// Opens the view that the address names, and keeps it up to date.

import { Refusal, loader, master } from "./api.js";
import { h, update } from "./dom.js";
import { timeOfDay } from "./format.js";
import { agent, agents } from "./views/agents.js";
import { framework, frameworks } from "./views/frameworks.js";
import { job, jobs } from "./views/jobs.js";
import { offer, offers } from "./views/offers.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { role, roles } from "./views/roles.js";
import { task, tasks } from "./views/tasks.js";
import { card, empty, link } from "./widgets.js";

const [MIN_PAUSE_MS, MAX_PAUSE_MS] = [2000, 10_000];
/** An update that is slow is also rare. */
const PAUSE_PER_WORK = 10;
const TYPING_MS = 150;
/** After this long, the page says that it is waiting. */
const OVERDUE_MS = 3000;
const OVERDUE = new Error("overdue");

const LISTS = { "": overview, roles, agents, jobs, tasks, frameworks, offers, policies };
const VIEWS = new Map(Object.entries({ ...LISTS, role, agent, job, task, framework, offer }));

/** @type {OpenView} */
const unknown = () => ({
  title: "Not found",
  render: async () => card("", empty("There is no such view", link("", {}, "Go to the overview"))),
});

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, banner, indicator] = [element("main"), element("#banner"), element("#link")];
const tabs = [...element("nav").querySelectorAll("a")];
let visit = new AbortController();

/** @param {unknown} [error] Why the last update failed, if it did. */
function showLink(error) {
  let trouble = master.storeFailure && `The master cannot save its state, and refuses changes: ${master.storeFailure}`;
  const isSilent = error === OVERDUE || (error instanceof DOMException && error.name === "TimeoutError");
  if (error) {
    const isTurnedAway = error instanceof Refusal && [401, 403].includes(error.status);
    const silence = isSilent ? "The master does not answer." : "The master cannot be reached.";
    const cause = error instanceof Refusal ? `The master says: ${error.message}.` : silence;
    const age = master.now ? ` This is how things were at ${timeOfDay(master.now)}.` : "";
    trouble = `${cause}${age} ${isTurnedAway ? "Reload to sign in again." : "Trying again."}`;
  }
  update(banner, trouble);
  update(indicator, isSilent ? "no answer" : error ? "disconnected" : "live");
  banner.hidden = !trouble;
  indicator.className = `state ${error ? "bad" : "good"}`;
  main.classList.toggle("stale", Boolean(error));
}

/** Returns a function that brings the next update forward. @param {View} view @param {Element} body @param {AbortSignal} left */
function keepFresh(view, body, left) {
  let [timer, attempt] = [0, new AbortController()];
  /** @param {number} delay */
  function schedule(delay) {
    clearTimeout(timer);
    attempt.abort();
    if (!document.hidden) timer = window.setTimeout(refresh, delay);
  }
  async function refresh() {
    if (left.aborted) return;
    attempt = new AbortController();
    const [signal, started] = [AbortSignal.any([left, attempt.signal]), performance.now()];
    const overdue = setTimeout(() => showLink(OVERDUE), OVERDUE_MS);
    try {
      update(body, await view.render(loader(signal)));
      showLink();
    } catch (error) {
      if (signal.aborted) return;
      const status = error instanceof Refusal ? error.status : 0;
      if (error instanceof Refusal && [400, 404].includes(status)) {
        update(body, card("", empty("Not found", `The master says: ${error.message}.`)));
        showLink();
      } else {
        showLink(error);
      }
      // Each try would ask for a password again.
      if (status === 401) return;
    } finally {
      clearTimeout(overdue);
    }
    schedule(Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, (performance.now() - started) * PAUSE_PER_WORK)));
  }
  schedule(0);
  return schedule;
}

function open() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [, name = "", query = ""] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const view = (VIEWS.get(name) ?? unknown)(new URLSearchParams(query), signal);
  const [body, controls] = [
    h("div", { class: "stack" }, card("", empty("Loading"))),
    h("div", { class: "controls" }, view.controls),
  ];
  const heading = h("div", { class: "heading" }, h("h1", {}, view.title), controls);
  main.replaceChildren(h("div", { class: "stack" }, heading, view.above, body, view.below));
  document.title = `${view.title} · Apportion`;
  for (const tab of tabs) tab.ariaCurrent = [`#/${name}`, `#/${name}s`].includes(tab.hash) ? "page" : null;

  const schedule = keepFresh(view, body, signal);
  controls.addEventListener("input", () => schedule(TYPING_MS));
  document.addEventListener("visibilitychange", () => schedule(0), { signal });
}

addEventListener("hashchange", () => {
  open();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement) {
    if (event.key === "Escape") main.focus({ preventScroll: true });
  } else if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input")?.focus();
  } else {
    tabs[Number(event.key) - 1]?.click();
  }
});

open();
