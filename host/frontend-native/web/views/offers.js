import { explanation } from "../explanation.js";
import { amounts, lasted, moment } from "../format.js";
import { card, code, empty, facts, link, listing, narrowed, paged, search, state, table } from "../widgets.js";

const PARTIES = {
  Framework: (/** @type {Offer} */ it) => link("framework", { id: it.framework_id }, it.framework_id),
  Role: (/** @type {Offer} */ it) => link("role", { name: it.role }, it.role),
  Agent: (/** @type {Offer} */ it) => link("agent", { id: it.agent_id }, it.hostname),
};

/** @type {OpenView} */
export const offers = (query) => ({
  title: narrowed("Offers", query),
  controls: search(query, "Framework id, role or host"),
  async render(load) {
    const rows = await load("offers", Object.fromEntries(query));
    const list = table(
      rows,
      {
        Offer: (it) => link("offer", { id: it.id }, it.id),
        ...PARTIES,
        Size: (it) => amounts(it.resources),
        "#Unanswered for": (it) => lasted(it.made_at),
      },
      paged(query),
    );
    return listing(rows, query, empty("No outstanding offers", "Offers go to frameworks. Jobs need none."), list);
  },
});

/** @type {OpenView} */
export const offer = (query) => ({
  title: "Offer",
  async render(load) {
    const { offer: it, events } = await load("offer", Object.fromEntries(query));
    const parties = Object.fromEntries(Object.entries(PARTIES).map(([name, cell]) => [name, cell(it)]));
    const life = table(events, {
      When: (it) => moment(it.at),
      Event: (it) => state(it.kind),
      Detail: (it) => it.detail,
    });
    return [
      card("", facts({ Id: code(it.id), ...parties, Resources: code(it.resources_text) })),
      await explanation(load, { kind: "offer", name: it.id }),
      card("History", life),
    ];
  },
});
