import { h } from "../dom.js";
import { amount, amounts, counted, lasted, moment, number, timeOfDay, timing } from "../format.js";
import { aside, card, code, empty, facts, link, state, table } from "../widgets.js";

/** @param {Policy} it */
export function health({ faults, warnings }) {
  if (faults) return state("failed", counted(faults, "fault"));
  return warnings.length ? state("warning", counted(warnings.length, "warning")) : state("healthy");
}

/** @param {{ settings: Record<string, unknown> }} it */
const settings = (it) => Object.keys(it.settings).length > 0 && code(JSON.stringify(it.settings));

/** @type {OpenView} */
export const policies = () => ({
  title: "Policies",
  async render(load) {
    const { policies, shadows, changes } = await load("policies");
    const history = table(changes.reverse(), {
      When: (it) => moment(it.at),
      Action: (it) => state(it.action),
      Kind: (it) => it.kind,
      "Put in force": (it) => [it.name, it.detail && h("p", {}, aside(it.detail))],
      Settings: settings,
      By: (it) => it.by,
    });
    const advice = ["See what a candidate would do with ", code("apportion policy shadow KIND POLICY"), "."];
    return [
      h("div", { class: "thirds" }, policies.map(policy)),
      shadows.length ? shadows.map(shadow) : card("Shadows", empty("No shadows", advice)),
      card("Changes", changes.length ? history : empty("No changes")),
    ];
  },
});

/** @param {Policy} it */
const policy = (it) =>
  card(
    "",
    h("h2", { class: "kind" }, it.kind),
    h("p", { class: "figure" }, h("b", {}, it.name), aside(it.version), health(it)),
    vitals(it),
  );

/** @param {Policy} it */
function vitals(it) {
  const troubles = [...it.warnings, ...(it.last_fault ? [`Last fault: ${it.last_fault}`] : [])];
  return [
    facts({
      "Median round": timing(it.median_call_ms),
      "99th percentile": timing(it.p99_call_ms),
      Longest: timing(it.max_call_ms),
      Rounds: number(it.rounds),
      Memory: amount("mem", it.memory_bytes / 2 ** 20),
      Digest: code(it.digest.slice(0, 12)),
      Settings: settings(it),
    }),
    troubles.map((text) => h("p", { class: "trouble" }, text)),
  ];
}

/** @param {Shadow} it */
function shadow({ candidate, started_at: since, rounds, differing_rounds: differing, missed_rounds: missed, ...it }) {
  /** @param {string[]} all */
  const lines = (all) => (all.length ? all.map((text) => h("p", {}, text)) : "–");
  // A shadow is not started again after a fault.
  const hasEnded = candidate.faults > 0;
  const opening = hasEnded ? "It has faulted, and follows no more rounds. Until then it" : `In ${lasted(since)} it has`;
  const summary = `${opening} differed in ${number(differing)} of ${counted(rounds, "round")}`;
  return card(
    `Shadow ${candidate.kind}`,
    h(
      "p",
      { class: "figure" },
      h("b", {}, candidate.name),
      aside(candidate.version),
      hasEnded ? state("failed", "ended") : health(candidate),
    ),
    h("p", {}, summary, missed > 0 && `, and missed ${number(missed)}`, "."),
    vitals(candidate),
    it.roles.length > 0 &&
      table(it.roles, {
        Role: ({ role }) => link("role", { name: role }, role),
        "Would gain": ({ gains }) => amounts(gains),
        "Would lose": ({ losses }) => amounts(losses),
        "#Tasks moved": ({ tasks_moved: moved }) => number(moved),
      }),
    it.differences.length > 0 &&
      table(it.differences.reverse(), {
        Round: ({ at }) => timeOfDay(at),
        "Only the live policy decided to": ({ only_live: live }) => lines(live),
        "Only the candidate decided to": ({ only_candidate: candidate }) => lines(candidate),
      }),
  );
}
