// Times what users ask of a master, by command, by gRPC and on the page, on two clusters that are ten times apart.

import assert from "node:assert/strict";
import { once } from "node:events";
import { launch, newPage } from "./browser.js";
import { Cluster, waitFor } from "./cluster.js";
import { Peers, connect } from "./peers.js";

const AGENTS = Number(process.argv[2] ?? 500);
/** For each agent. */
const [RUNNING_TASKS, WAITING_JOBS, OUTPUT_LINES] = [10, 4, 2000];
const RUNS = 5;
const PAGE_SIZE = 20_000;
/** The exit code of a dry run. */
const WOULD_WAIT = 3;

/** A client whose calls read the whole answer, be it one message, pages or a stream. @param {string} address */
function caller(address) {
  const clients = ["OperatorService", "PolicyService"].map((service) => connect(service, address));
  /** @param {string} method @param {object} request @returns {Promise<any>} */
  async function call(method, request = {}) {
    const client = clients.find((client) => method in client);
    if (client[method].responseStream) return once(client[method](request).resume(), "end");
    /** @type {any} */
    const answer = await new Promise((resolve, reject) => {
      client[method](request, (/** @type {Error} */ error, /** @type {object} */ it) =>
        error ? reject(error) : resolve(it),
      );
    });
    return answer.nextPageToken ? call(method, { ...request, pageToken: answer.nextPageToken }) : answer;
  }
  return { call, close: () => clients.forEach((client) => client.close()) };
}

/** @param {string} role @param {object} rest */
const job = (role, rest = {}) => ({
  demand: { role, size: { cpus: 1 }, count: 1 },
  command: { argv: ["true"] },
  ...rest,
});

/** @param {Cluster} cluster @param {Peers} peers @param {ReturnType<typeof caller>["call"]} call @param {number} agents */
async function populate(cluster, peers, call, agents) {
  cluster.agent("real", "talk:1");
  const print = `--resources=talk:1 --cpus=0 --detach -- sh -c`;
  const talker = await cluster.run(`run ${print}`, `seq -f %09.0f ${OUTPUT_LINES * agents} | tee lines`);
  await cluster.run(`wait ${talker}`);
  for (let index = 0; index < agents; index++) {
    const session = peers.agent(`node-${index}`, { cpus: RUNNING_TASKS, mem: 65536 }, `r${Math.floor(index / 40)}`);
    // In waves, so that this process stays free to answer the master's pings.
    if (index % 200 === 199) await once(session, "data");
  }
  const array = await cluster.run(`run --detach --role sweep --array 1-${agents * RUNNING_TASKS} -- true`);
  await waitFor(
    "the array to start",
    async () => Number((await call("GetStatus")).liveTasks) >= agents * RUNNING_TASKS,
  );
  let waiting = "";
  for (let team = 0; team < (agents * WAITING_JOBS) / 40; team++) {
    const submit = () => call("SubmitJob", job(`org-${team % 10}/team-${team}`, { labels: { team: `${team}` } }));
    waiting = (await Promise.all(Array.from({ length: 40 }, submit)))[0].id;
  }
  return { talker, array, waiting };
}

/**
 * Each action's command line, its call and its view, where it has them. `n` differs from one run to the next.
 * @param {Awaited<ReturnType<typeof populate>>} ids @param {number} n @param {number} agents
 * @returns {Record<string, [line: string, call?: [string, object?], view?: string]>}
 */
function actions({ talker, array, waiting }, n, agents) {
  const [node, task, paged] = [`node-${n}`, `${talker}.0`, { pageSize: PAGE_SIZE }];
  const [placer, indices] = [n % 2 ? "pack" : "best-fit", `1-${agents * 100}%8`];
  const choice = { kind: "placer", shipped: placer };
  const gang = { role: "org-0", size: { cpus: 1 }, count: agents / 10, gang: true };
  // prettier-ignore
  return {
    "status": ["status", ["GetStatus"], ""],
    "agents": ["agents", ["ListAgents", paged], "agents"],
    "roles": ["roles", ["ListRoles", paged], "roles"],
    "jobs": ["jobs", ["ListJobs", paged], "jobs"],
    "jobs of a role": ["jobs --role org-1/team-1", ["ListJobs", { filter: { role: "org-1/team-1" } }], "jobs?role=org-1/team-1"],
    "jobs with a label": ["jobs --label team=7", ["ListJobs", { filter: { labels: { team: "7" } } }], "jobs?q=team%3D7"],
    "tasks": ["tasks", ["ListTasks", paged], "tasks"],
    "tasks as JSON": ["tasks --json"],
    "an array's failed tasks": [`tasks ${array} --state failed`, ["ListTasks", { id: array, filter: { states: ["failed"] } }], `job?id=${array}&state=failed`],
    "explain a job": [`explain ${waiting}`, ["Explain", { name: waiting }], `job?id=${waiting}`],
    "explain a role": ["explain org-1", ["Explain", { name: "org-1" }], "role?name=org-1"],
    "usage": ["usage", ["GetUsage", { sinceSeconds: 86400 }]],
    "policies": ["policy list", ["ListPolicies"], "policies"],
    "logs": [`logs ${task}`, ["ReadTaskOutput", { taskId: task }]],
    "logs, the last 10 lines": [`logs ${task} --tail 10`, ["ReadTaskOutput", { taskId: task, tailLines: 10 }], `task?framework=jobs&id=${task}`],
    "fetch": [`fetch ${task} lines`, ["FetchTaskFiles", { task: { taskId: task }, path: "lines" }]],
    "dry run": ["run --dry-run -- true", ["DryRunJob", job("*")]],
    "dry run of a gang": [`run --dry-run --gang --role org-0 --count ${gang.count} --together rack -- true`, ["DryRunJob", job("", { demand: gang, together: "rack" })]],
    "submit": ["run --detach -- true", ["SubmitJob", job("*")]],
    "submit an array": [`run --detach --array ${indices} -- true`, ["SubmitJob", job("*", { array: indices, demand: { size: { cpus: 1 } } })]],
    "submit after another": [`run --detach --after ${array} -- true`, ["SubmitJob", job("*", { after: [{ job: array }] })]],
    "update an array": [`update ${array} --priority ${n} --time ${n + 1}h`, ["UpdateJob", { id: array, priority: n, timeLimitSeconds: 3600 * (n + 1) }]],
    "hold or release": [`${n % 2 ? "release" : "hold"} ${waiting}`, ["UpdateJob", { id: waiting, onHold: n % 2 === 0 }]],
    "kill a task": [`kill ${array}.${n + 1}`, ["Kill", { id: `${array}.${n + 1}` }]],
    "retry": [`retry ${array}`],
    "kill by label": [`kill --yes --label team=${n + 10}`],
    "attribute set": [`attribute set ${node} disk=ssd`, ["ChangeAttributes", { agent: node, set: [{ name: "disk", value: "ssd" }] }]],
    "drain": [`drain ${node} --let-finish`, ["DrainAgents", { agents: [node], letFinish: true }]],
    "quota set": [`quota set org-2 --limit cpus:${n + 1}`, ["SetQuota", { role: "org-2", limit: { amounts: { cpus: n + 1 } } }]],
    "quota set, dry run": ["quota set sweep --limit cpus:1 --force --dry-run", ["SetQuota", { role: "sweep", limit: { amounts: { cpus: 1 } }, force: true, dryRun: true }]],
    "policy set": [`policy set allocator patience=${n + 11}m`, ["SetPolicySettings", { kind: "allocator", settings: `{"patience": "${n + 11}m"}` }]],
    "policy swap": [`policy swap placer ${placer}`, ["SwapPolicy", { choice }]],
    "policy capture": [`policy capture capture-${n}`, ["CaptureCluster"]],
    "audit": ["audit", ["Audit"]],
    "backup": [`backup backup-${n}`, ["Backup"]],
  };
}

/** Until the view has its first data. @param {import("./browser.js").Page} page @param {string} view */
function show(page, view) {
  return page.evaluate(async (view) => {
    const opened = new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    location.hash = `#/${view}${view.includes("?") ? "&" : "?"}visit=${Math.random()}`;
    await opened;
    while (document.querySelector("main")?.innerText.includes("Loading")) await new Promise(requestAnimationFrame);
    if (document.querySelector("main")?.innerText.includes("Not found")) throw new Error(`no ${view}`);
  }, view);
}

/** The median milliseconds of each action, by interface. @param {number} agents */
async function measure(agents) {
  const [cluster, browser] = [new Cluster(), await launch()];
  await cluster.master();
  const [peers, { call, close }] = [new Peers(cluster.address), caller(cluster.address)];
  /** @type {Map<string, number[][]>} */
  const times = new Map();
  try {
    const ids = await populate(cluster, peers, call, agents);
    const page = await newPage(browser);
    for (let n = 0; n < 3 * RUNS; n++) {
      // An open page would take the master's time from the other interfaces.
      const way = Math.floor(n / RUNS);
      if (n === 2 * RUNS) await page.goto(`http://${cluster.address}/`);
      for (const [name, [line, request, view]] of Object.entries(actions(ids, n, agents))) {
        const ways = [
          () => cluster.run(line).catch((error) => assert.equal(error.code, WOULD_WAIT, error)),
          request && (() => call(...request)),
          view !== undefined && (() => show(page, view)),
        ];
        const [act, started] = [ways[way], performance.now()];
        if (!act) continue;
        await act();
        times
          .set(name, times.get(name) ?? [[], [], []])
          .get(name)
          ?.[way]?.push(performance.now() - started);
      }
    }
  } finally {
    close();
    peers.stop();
    await browser.close();
    await cluster.stop();
  }
  const median = (/** @type {number[]} */ runs) => runs.toSorted((a, b) => a - b)[RUNS >> 1];
  return new Map([...times].map(([name, ways]) => [name, ways.map(median)]));
}

const [small, large] = [await measure(AGENTS), await measure(10 * AGENTS)];
console.log(`| Milliseconds at ${AGENTS} and ${10 * AGENTS} agents | Command | gRPC | Page |\n|---|---:|---:|---:|`);
for (const [name, ways] of small) {
  const cells = ways.map((ms, way) => (ms ? `${ms.toFixed(0)}, ${large.get(name)?.[way]?.toFixed(0)}` : ""));
  console.log(`| ${name} | ${cells.join(" | ")} |`);
}
