import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { amount, amounts, listed, number, percent, resourcesIn, title } from "../format.js";
import { aside, bar, card, code, empty, facts, legend, link, listing, paged, search, table } from "../widgets.js";

const MAX_COLUMNS = 8;
/** As many as the master sends. */
const MAX_ROWS = 500;
const key = () => legend({ used: "Used", offered: "Offered", guarantee: "Guarantee", limit: "Limit" });

/** @type {OpenView} */
export const roles = (query) => ({
  title: "Roles",
  controls: [key(), search(query, "Role")],
  async render(load) {
    const { total, roles } = await load("roles", Object.fromEntries(query));
    const names = new Set(roles.items.map((it) => it.name));
    const inPlay = resourcesIn(
      ...roles.items.flatMap((it) => [it.used, it.offered, it.reserved, it.guarantee, it.limit]),
    );
    /** @type {Record<string, (role: Role) => Content>} */
    const columns = { Role: (it) => branch(it.name, names), "#Weight": (it) => number(it.weight) };
    columns["#Share"] = (it) => percent(it.share);
    for (const name of inPlay.slice(0, MAX_COLUMNS)) columns[`${title(name)} `] = (it) => standing(it, name, total);
    columns["#Waiting"] = (it) => number(it.waiting_tasks);
    const none = empty("No roles yet", "A role appears once it has work, or with ", code("apportion quota set"), ".");
    const leftOut = inPlay.slice(MAX_COLUMNS).map(title).join(", ");
    const note = leftOut && h("p", { class: "more" }, `Only each role's own page has room for ${leftOut}.`);
    return listing(roles, query, none, [table(roles, columns, paged(query, MAX_ROWS)), note]);
  },
});

/** @type {OpenView} */
export function role(query) {
  const name = query.get("name") ?? "";
  return {
    title: `Role ${name}`,
    controls: key(),
    async render(load) {
      const { total, roles } = await load("roles", { id: name });
      const [it] = roles.items;
      if (!it) return card("", empty("Nothing to show", "This role has no work, quota or reservation."));
      const about = facts({
        Weight: number(it.weight),
        "Dominant share": percent(it.share),
        "Waiting tasks": number(it.waiting_tasks),
        Reserved: amounts(it.reserved),
        Work: [link("jobs", { role: name }, "Jobs"), ", ", link("tasks", { role: name }, "tasks")],
      });
      const rows = resourcesIn(total, it.guarantee, it.limit);
      return [
        card("", about),
        await explanation(load, { kind: "role", name }),
        card("", table(rows, { Resource: title, Use: (name) => standing(it, name, total) })),
      ];
    },
  };
}

/** A role under its parent, or in full if a search has left that out. @param {string} name @param {Set<string>} shown */
function branch(name, shown) {
  const parts = name.split("/");
  let depth = 0;
  while (shown.has(parts.slice(0, -depth - 1).join("/"))) depth++;
  const indent = Array.from({ length: depth }, () => h("i", { class: "indent" }));
  return h("div", { class: "branch" }, indent, link("role", { name }, depth ? parts.at(-1) : name));
}

/** Use against guarantee and limit, on the scale of the cluster. @param {Role} it @param {string} name @param {Amounts} total */
function standing(it, name, total) {
  const [used = 0, offered = 0, reserved = 0, guarantee, limit] = [
    it.used,
    it.offered,
    it.reserved,
    it.guarantee,
    it.limit,
  ].map((of) => listed(of, name));
  const bounds = [
    offered > 0 && ` · offered\u00a0${amount(name, offered)}`,
    reserved > 0 && ` · reserved\u00a0${amount(name, reserved)}`,
    guarantee !== undefined && ` · guarantee\u00a0${amount(name, guarantee)}`,
    limit !== undefined && ` · limit\u00a0${amount(name, limit)}`,
  ];
  const picture = bar(listed(total, name) ?? 0, { used, offered }, { guarantee, limit });
  return h("div", { class: "standing" }, picture, amount(name, used), aside(bounds));
}
