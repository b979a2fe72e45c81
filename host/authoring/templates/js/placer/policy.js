// Puts each task where the most of one resource is free, but never on an agent with the attribute `cordoned`.

let settings = { resource: "cpus" };

/** @type {typeof import("apportion:policy/scoring@1.1.0")} */
export const scoring = {
  // To use `task`, change `dependsOn` below.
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
    // With "agent" the task is left empty, and one answer serves every task. "size" shows its size, and "task" all of it.
    dependsOn: "agent",
  }),
  configure(json) {
    const given = JSON.parse(json);
    // A thrown string refuses the settings.
    if (typeof given.resource !== "string") throw "resource: expected a resource's name";
    settings = given;
  },
};
