import { h, update } from "../dom.js";
import { amount, counted, listed, percent, resourcesIn, title } from "../format.js";
import { AgentMap } from "../map.js";
import {
  bar,
  bind,
  card,
  code,
  empty,
  facts,
  firstRow,
  legend,
  link,
  listing,
  paged,
  search,
  state,
  stateChoice,
  table,
} from "../widgets.js";
import { taskTable } from "./tasks.js";

const MAX_ROWS = 100;

export const noAgents = () =>
  empty("No agents yet", "Start one with ", code("apportion agent --master HOST --work-dir DIR"), ".");

/** @type {OpenView} */
export function agents(query, left) {
  const resource = () => query.get("resource") ?? "cpus";
  /** @param {AgentRow} agent */
  const use = ([, , , total, used]) => `${amount(resource(), used)} of ${amount(resource(), total)}`;
  const map = new AgentMap((it) => `${it[1]} is ${it[2]}. ${title(resource())}: ${use(it)} used.`, left);
  const count = h("h2");
  const key = legend({ used: "Used", offered: "Offered", warn: "Out of service", bad: "Away or unhealthy" });
  const above = h("section", { class: "card", hidden: true }, h("div", { class: "heading" }, count, key), map.element);
  const choice = bind(h("select", { "aria-label": "Resource" }), query, "resource");
  return {
    title: "Agents",
    controls: [choice, search(query, "Host, state or rack:a")],
    above,
    async render(load) {
      const { total, agents } = await load("agents", { q: query.get("q") ?? "", resource: resource() });
      const names = resourcesIn(total, { [resource()]: 0 });
      const options = names.map((value) => h("option", { value, selected: value === resource() }, title(value)));
      update(choice, options);
      update(count, counted(agents.length, "agent"));
      above.hidden = !agents.length;
      map.show(agents);
      const rows = { items: agents.slice(firstRow(query)).slice(0, MAX_ROWS), matching: agents.length };
      const list = table(
        rows,
        {
          Host: ([id, hostname]) => link("agent", { id }, hostname || id),
          State: (it) => state(it[2]),
          [`${title(resource())} `]: ([, , , total, used, offered]) => gauge(total, used, offered),
          "#Used": use,
          "#Offered": (it) => amount(resource(), it[5]),
        },
        paged(query, MAX_ROWS),
      );
      return listing(rows, query, noAgents(), list);
    },
  };
}

/** @type {OpenView} */
export const agent = (query) => ({
  title: "Agent",
  controls: stateChoice(query),
  async render(load) {
    const { agent: it, state: shown, tasks } = await load("agent", Object.fromEntries(query));
    /** @param {Amounts} all */
    const column = (all) => (/** @type {string} */ name) => amount(name, listed(all, name) ?? 0);
    const about = facts({
      Host: it.hostname,
      State: state(shown),
      Reason: it.drain_reason,
      "Once drained": it.gone_when_drained ? "marked gone" : null,
      Problem: it.problem,
      Address: it.address,
      Version: it.version,
      Isolation: it.isolation,
      Enforces: it.enforces.join(", "),
      "Container runtime": it.container_runtime,
      Id: code(it.id),
      Attributes: Object.entries(it.attributes)
        .map((pair) => pair.join("="))
        .join(", "),
      Resources: it.total_text && code(it.total_text),
    });
    const resources = table(resourcesIn(it.total), {
      Resource: title,
      Use: (name) => gauge(listed(it.total, name), listed(it.used, name), listed(it.offered, name)),
      "#Used": column(it.used),
      "#Offered": column(it.offered),
      "#Held": column(it.held),
      "#Total": column(it.total),
    });
    return [
      card("", about),
      it.total_text && card("", resources),
      card("Tasks", tasks.matching ? taskTable(tasks, query) : empty("No tasks")),
    ];
  },
});

function gauge(total = 0, used = 0, offered = 0) {
  return h("div", { class: "gauge" }, bar(total, { used, offered }), percent(used, total));
}
