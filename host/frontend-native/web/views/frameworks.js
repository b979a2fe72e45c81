import { explanation } from "../explanation.js";
import { amounts, number } from "../format.js";
import { aside, card, code, empty, facts, link, listing, paged, search, state, table } from "../widgets.js";

const MAX_ROLES_IN_A_ROW = 5;

/** @param {Framework} it */
const presence = (it) => state(it.connected ? "connected" : "disconnected");

/** @param {Framework} it */
function rolesOf({ roles, suppressed_roles: suppressed }, limit = Infinity) {
  const isSuppressed = new Set(suppressed);
  const links = roles
    .slice(0, limit)
    .map((name, index) => [
      index > 0 && ", ",
      link("role", { name }, name),
      isSuppressed.has(name) && aside(" (suppressed)"),
    ]);
  return [links, roles.length > limit && aside(` and ${number(roles.length - limit)} more`)];
}

/** @type {OpenView} */
export const frameworks = (query) => ({
  title: "Frameworks",
  controls: search(query, "Name, id or role"),
  async render(load) {
    const rows = await load("frameworks", Object.fromEntries(query));
    const list = table(
      rows,
      {
        Framework: (it) => link("framework", { id: it.id }, it.name || it.id),
        State: presence,
        Roles: (it) => rolesOf(it, MAX_ROLES_IN_A_ROW),
        Used: (it) => amounts(it.used),
        Offered: (it) => amounts(it.offered),
        "#Live tasks": (it) => number(it.live_tasks),
      },
      paged(query),
    );
    return listing(
      rows,
      query,
      empty("No frameworks", "Schedulers that subscribe by gRPC or as to Mesos appear here."),
      list,
    );
  },
});

/** @type {OpenView} */
export const framework = (query) => ({
  title: "Framework",
  async render(load) {
    const id = query.get("id") ?? "";
    const [it] = (await load("frameworks", { id })).items;
    if (!it) return card("", empty("Not found", "No framework with this id is connected or expected back."));
    const about = facts({
      Name: it.name,
      State: presence(it),
      Roles: rolesOf(it),
      Id: code(it.id),
      "Live tasks": link("tasks", { framework: id, state: "live" }, number(it.live_tasks)),
      Used: amounts(it.used),
      Offered: link("offers", { framework: id }, amounts(it.offered)),
    });
    return [card("", about), await explanation(load, { kind: "framework", name: id })];
  },
});
