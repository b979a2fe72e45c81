import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { test } from "node:test";
import { follow, newPage, sees, setUp } from "./browser.js";
import { ROOT, end, waitFor } from "./cluster.js";

test("the page takes read rights, and output the right to the task", async (t) => {
  const { cluster, browser } = await setUp(t);
  const kinds = { admin: "operator", nodes: "agent", eve: "read-only" };
  const users = { ann: "user --role eng --any-user", bob: "user --role ops --any-user" };
  for (const [name, kind] of Object.entries({ ...kinds, ...users })) {
    await cluster.run(`principal add ${name} --principals principals.toml --kind ${kind}`);
  }
  await cluster.master({ flags: ["--principals=principals.toml"] });
  cluster.agent("node-1", "cpus:1", "--token-file=nodes.token");
  await cluster.run("run --token-file ann.token --role eng -- sh -c", "echo $((6 * 7))-secret");
  /** @param {string} name */
  const token = (name) => readFileSync(`${cluster.dir}/${name}.token`, "utf8").trim();

  /** @param {string} path @param {string} [name] */
  const get = (path, name) =>
    fetch(`http://${cluster.address}${path}`, { headers: name ? { authorization: `Bearer ${token(name)}` } : {} });
  for (const path of ["/", "/ui/main.js", "/ui/data/jobs", "/ui/output"]) {
    assert.deepEqual([(await get(path)).status, (await get(path, "nodes")).status], [401, 403], path);
  }
  assert.match((await get("/", "eve")).headers.get("content-security-policy") ?? "", /^default-src 'none'/);
  assert.equal((await get("/ui/data/job", "eve")).status, 400);
  assert.equal((await get("/ui/types.d.ts", "eve")).status, 404);

  for (const [username, mayRead] of Object.entries({ ann: true, admin: true, bob: false, eve: false })) {
    const page = await newPage(browser, { httpCredentials: { username, password: token(username) } });
    await page.goto(`http://${cluster.address}/#/tasks`);
    await page.getByRole("link", { name: /^job-/ }).click();
    await sees(page, "Launched", mayRead ? "42-secret" : "The output cannot be read");
    assert.equal((await page.content()).includes("42-secret"), mayRead);
    await page.close();
  }
});

async function freeUrl() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return `http://127.0.0.1:${port}`;
}

test("a follower sends the browser to the leader, also once the page is open", async (t) => {
  const { cluster, page } = await setUp(t);
  const [client, peer] = [await freeUrl(), await freeUrl()];
  const urls = [`--listen-client-urls=${client}`, `--advertise-client-urls=${client}`, `--listen-peer-urls=${peer}`];
  const own = [`--initial-advertise-peer-urls=${peer}`, `--initial-cluster=default=${peer}`];
  cluster.spawn([...urls, ...own], `${ROOT}target/etcd/bin/etcd`);
  const flags = [`--etcd=${client}`];
  /** @param {string} address @param {number} status */
  const answers = (address, status) =>
    waitFor(`${status}`, async () => (await fetch(`http://${address}/`, { redirect: "manual" })).status === status);
  const first = await cluster.master({ name: "first", flags });
  await answers(first.address, 200);
  const second = await cluster.master({ name: "second", flags });
  await answers(second.address, 307);

  await page.goto(`http://${second.address}/#/jobs`);
  await sees(page, "No jobs yet");
  assert.equal(page.url(), `http://${first.address}/#/jobs`);

  await follow(page, "Tasks");
  await end(first.child, "SIGTERM");
  await answers(second.address, 200);
  await cluster.master({ listen: first.address, name: "first", flags });
  await page.waitForURL(`http://${second.address}/#/tasks`);
  await sees(page, "No tasks yet");
});
