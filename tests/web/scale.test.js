import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { follow, sees, setUp, snap } from "./browser.js";
import { Peers } from "./peers.js";

const AGENTS = Number(process.env.APPORTION_WEB_AGENTS ?? 2000);
const TASKS = Number(process.env.APPORTION_WEB_TASKS ?? AGENTS);

test(`${AGENTS} agents and ${TASKS} tasks make a page of bounded size`, async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  const [agents, tasks] = [AGENTS, TASKS].map((count) => count.toLocaleString("en"));
  const sessions = [];
  for (let index = 0; index < AGENTS; index++) {
    const session = peers.agent(`node-${index}`, { cpus: 8 << (index % 3), mem: 65536 }, `r${Math.floor(index / 40)}`);
    // In waves, so that this process stays free to answer the master's pings.
    if (sessions.push(session) % 200 === 0) await once(session, "data");
  }
  await page.goto(`http://${cluster.address}/#/agents`);
  await sees(page, `${agents} agents`);
  await cluster.run(`run --detach --count ${TASKS} -- true`);
  await follow(page, "Tasks");
  await sees(page, `The first 200 of ${tasks}.`);
  await snap(page, "tasks");

  await follow(page, "Agents");
  await sees(page, `The first 100 of ${agents}.`);
  assert.ok((await page.locator("*").count()) < 2000);
  await page.getByRole("application").press("End");
  await sees(page, `node-${AGENTS - 1} is active`);
  sessions.slice(-40).forEach((session) => session.cancel());
  await sees(page, `node-${AGENTS - 1} is disconnected`);
  await snap(page, "agents");
  const colours = await page.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
    const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data.buffer;
    return [...new Set(new Uint32Array(pixels ?? new ArrayBuffer(0)))].map((abgr) => abgr.toString(16));
  });
  assert.ok(colours.includes("ff86941f") && colours.includes("ff3744cc"), "the map shows use, and who is away");

  await page.getByLabel("Search").fill("rack=r1");
  await sees(page, /^40 agents$/);
  await page.getByRole("application").click({ position: { x: 5, y: 5 } });
  await sees(page, "id-node-40");

  for (const report of ["overview", "agents?resource=cpus", "tasks", "tasks?q=nothing"]) {
    const started = performance.now();
    const { byteLength } = await (await fetch(`http://${cluster.address}/ui/data/${report}`)).arrayBuffer();
    t.diagnostic(`${report}: ${byteLength} bytes in ${Math.round(performance.now() - started)} ms`);
  }
});
