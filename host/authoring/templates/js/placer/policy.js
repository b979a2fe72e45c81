// Puts each task where the most of one resource is free, but never on an agent with the attribute `cordoned`.

let settings = { resource: "cpus" };

/** @type {typeof import("apportion:policy/scoring@1.1.0")} */
export const scoring = {
  // Only agents that have enough free get this far.
  filter: (task, agent) => !new Map(agent.attributes).has("cordoned"),
  score: (task, agent) => new Map(agent.free).get(settings.resource) ?? 0,
};

/** @type {typeof import("apportion:policy/setup@1.1.0")} */
export const setup = {
  describe: () => ({
    name: "{{name}}",
    version: "0.1.0",
    description: "A custom placer",
    settings: [{ name: "resource", default: '"cpus"', description: "The resource to look for the most of." }],
  }),
  configure(json) {
    const given = JSON.parse(json);
    // A thrown string refuses the settings.
    if (typeof given.resource !== "string") throw "resource: expected a resource's name";
    settings = given;
  },
};
