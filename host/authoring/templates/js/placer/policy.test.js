import assert from "node:assert/strict";
import test from "node:test";

import { scoring, setup } from "./policy.js";

const task = { role: "web", size: [["cpus", 1]], user: "ann", name: "job", labels: [] };

function agent(resources, attributes = {}) {
  const amounts = Object.entries(resources);
  return { hostname: "agent", attributes: Object.entries(attributes), free: amounts, total: amounts };
}

test("tasks go where the most is free", () => {
  setup.configure('{"resource": "mem"}');
  const [small, large] = [agent({ cpus: 8, mem: 512 }), agent({ cpus: 2, mem: 4096 })];

  assert.ok(scoring.score(task, large) > scoring.score(task, small));
  assert.ok(scoring.filter(task, large));
  assert.ok(!scoring.filter(task, agent({ cpus: 64 }, { cordoned: "yes" })));
});
