import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, sees, setUp, snap } from "./browser.js";
import { Peers } from "./peers.js";

/** Waits until the last table has this many rows. @param {import("./browser.js").Page} page @param {number} count */
const hasRows = (page, count) =>
  page.waitForFunction((count) => ([...document.querySelectorAll("tbody")].at(-1)?.rows.length ?? 0) === count, count, {
    polling: 50,
  });

test("a job's tasks come in pages, and by state", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  peers.agent("n-1", { cpus: 450 });
  const job = await cluster.run("run --detach --name wide --count 450 -- true");
  await cluster.run("run --detach --name huge --cpus 1000 --count 7 -- true");
  await page.goto(`http://${cluster.address}/#/job?id=${job}`);
  await sees(page, "The first 200 of 450.");
  const seen = new Set();
  for (const [step, text] of Object.entries({ "": "The first 200", Next: "201 to 400 of 450.", Last: "401 to 450" })) {
    if (step) await follow(page, step);
    await sees(page, text);
    for (const id of await page.locator("td:first-child").allTextContents()) seen.add(id);
  }
  assert.equal(seen.size, 450);
  await snap(page, "last-page");

  await cluster.run(`kill ${job}.3`);
  await page.getByLabel("State").selectOption("running");
  await sees(page, "The first 200 of 449.");
  await page.getByLabel("State").selectOption("ended");
  await hasRows(page, 1);
  await sees(page, `${job}.3`);

  await follow(page, "Jobs");
  await hasRows(page, 2);
  await page.getByLabel("State").selectOption("waiting");
  await hasRows(page, 1);
  await follow(page, "huge");
  await sees(page, "not listed until then: 7 tasks");
});

test("the role tree leaves nothing out unsaid, and a role leads to its own work", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  cluster.agent("node-1", "cpus:4;cpus(eng):2;mem:64;disk:64;fpga:1;licence:3", "--attributes=rack:c");
  cluster.agent("node-2", "tape:1", "--attributes=rack:d");
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  peers.framework("spark", "eng");
  for (const role of ["eng/web", "engine"])
    await cluster.run(`run --detach --cpus 99 --name in-${role} --role ${role} -- true`);

  await page.goto(`http://${cluster.address}/#/roles`);
  await sees(page, /^licence\s*$/, /offered\s6 · reserved\s2/, /offered\s3/);
  await snap(page, "five-resources");
  await cluster.run("quota set other --limit a:1;b:1;c:1;d:1;zebra:1");
  await sees(page, /own page has room for .*zebra/);

  await follow(page, "eng");
  await page.locator("main").getByRole("link", { name: "Jobs" }).click();
  await sees(page, "Jobs in role eng", "in-eng/web");
  await hasRows(page, 1);

  await follow(page, "Agents");
  await sees(page, "2 agents");
  await page.getByLabel("Search").fill("rack:c");
  await sees(page, /^1 agent$/);
  await cluster.run("drain node-1 --reason", "a <new> fan");
  await follow(page, "node-1");
  await sees(page, "a <new> fan");
});
