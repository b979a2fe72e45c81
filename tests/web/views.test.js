import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { follow, sees, setUp, snap } from "./browser.js";
import { end, linger, waitFor } from "./cluster.js";
import { Peers } from "./peers.js";

test("an empty cluster says what to do, and a lost master is noticed and found again", async (t) => {
  const { cluster, page } = await setUp(t);
  const master = await cluster.master();
  await page.goto(`http://${cluster.address}/`);
  await sees(page, "No agents yet", "apportion run -- echo hello");
  await snap(page, "empty");
  const empties = { Roles: "No roles", Agents: "No agents", Jobs: "No jobs", Tasks: "No tasks" };
  for (const [view, text] of Object.entries({ ...empties, Frameworks: "No frameworks", Offers: "No outstanding" })) {
    await follow(page, view);
    await sees(page, text);
  }
  await page.goto(`http://${cluster.address}/#/job?id=nobody`);
  await sees(page, 'the master has no job "nobody"');
  await page.goto(`http://${cluster.address}/#/constructor`);
  await sees(page, "There is no such view");

  await follow(page, "Policies");
  await sees(page, "No shadows");
  await end(master.child);
  await sees(page, "The master cannot be reached", /^disconnected$/, "No shadows");
  await snap(page, "disconnected");
  await cluster.master({ listen: cluster.address });
  await sees(page, /^live$/);
  assert.ok(await page.getByRole("alert").isHidden());
});

test("every view follows a working cluster", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  await page.goto(`http://${cluster.address}/`);
  await sees(page, "No agents yet");
  cluster.agent("node-1", "cpus:4;mem:8192", "--attributes=rack:a");
  await cluster.run("quota set eng --force --guarantee cpus:1 --limit cpus:2");
  const script = `echo héllo; echo oops >&2; until [ -e ${cluster.dir}/go ]; do sleep 0.1; done; echo later; ${linger(cluster)}`;
  const job = await cluster.run("run --detach --name web --role eng/web --mem 1GiB --count 3 -- sh -c", script);
  await sees(page, "2 of 4", "2 GiB of 8 GiB", "task waiting");

  await follow(page, "Roles");
  await sees(page, "guarantee 1 · limit 2", /^web$/);
  await snap(page, "roles");
  await follow(page, "eng");
  await sees(page, "Dominant share", "50%");
  await sees(page, "Explanation");
  await snap(page, "role");

  await follow(page, "Jobs");
  await sees(page, "2/3", /limit/);
  await snap(page, "jobs");
  await follow(page, "web");
  await sees(page, "1 waiting, 2 live", "Explanation", /^apportion quota set eng/);
  await snap(page, "job");
  await follow(page, `${job}.0`);
  await sees(page, "Explanation", /^héllo\s*$/);
  assert.equal(await page.locator(".stderr").textContent(), "oops\n");
  writeFileSync(`${cluster.dir}/go`, "");
  await sees(page, /^later\s*$/);
  await snap(page, "task");
  await follow(page, "node-1");
  await sees(page, "rack=a", `${job}.1`);
  await snap(page, "agent");

  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  const framework = peers.framework("spark", "data");
  await follow(page, "Frameworks");
  await follow(page, "spark");
  await sees(page, "Live tasks", "cpus 2 · mem 6 GiB", "Explanation", /^For framework/, "As a whole");
  await snap(page, "framework");
  await follow(page, "Offers");
  await sees(page, "Unanswered for");
  await snap(page, "offers");
  await page.getByRole("link", { name: /^offer-/ }).click();
  await sees(page, "decided by", "Explanation");
  framework.cancel();
  await sees(page, /^rescinded$/, "its framework disconnected");
  await snap(page, "offer");

  await cluster.run('policy set allocator ignore=["licence"]');
  await cluster.run("policy swap placer spread");
  await cluster.run("policy shadow placer pack");
  await follow(page, "Policies");
  await sees(page, /^spread$/, /^swap$/, "Shadow placer");
  await page.getByRole("cell", { name: /"ignore":\["licence"\]/ }).waitFor();
  cluster.agent("node-2", "cpus:64;mem:8192");
  await waitFor("a second agent", async () => (await cluster.run("agents")).includes("node-2"));
  await cluster.run("run --detach --cpus 0.5 --count 2 -- false");
  await sees(page, "Only the candidate decided to", "Tasks moved");
  await snap(page, "policies");

  // No shipped policy faults, so one is written into the real report.
  await page.route(/\/data\/policies/, async (route) => {
    const json = await (await route.fetch()).json();
    Object.assign(json.data.policies[0], {
      faults: 2,
      last_fault: "<trap>",
      warnings: ["work waits although it fits"],
    });
    Object.assign(json.data.shadows[0].candidate, { faults: 1, last_fault: "out of fuel" });
    await route.fulfill({ json });
  });
  await sees(page, "2 faults", "Last fault: <trap>", "work waits although it fits");
  await sees(page, /^ended$/, "follows no more rounds", "Last fault: out of fuel");
  await snap(page, "faults");
  await page.unrouteAll({ behavior: "wait" });

  await follow(page, "Tasks");
  await page.getByLabel("State").selectOption("failed");
  await sees(page, "with 1");
  await page.getByText(`${job}.0`).waitFor({ state: "detached" });
  await page.getByLabel("Search").fill("node-3");
  await sees(page, "Nothing matches");
  await page.reload();
  await sees(page, "Nothing matches");
});

test("an executor that runs on two agents has a page for each", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  const launch = { frameworkId: "f", taskId: "executor/e", role: "*", resources: [{ name: "cpus", scalar: 1 }] };
  const hosts = ["n-1", "n-2"];
  hosts.forEach((host, index) => peers.agent(host, { cpus: 4 }, "a", [{ ...launch, launchId: index + 1 }]));
  for (const host of hosts) {
    await page.goto(`http://${cluster.address}/#/agent?id=id-${host}`);
    await follow(page, "executor/e");
    await sees(page, /^Executor$/, "Launched", host);
  }
});

test("names and output stay text", async (t) => {
  const { cluster, page } = await setUp(t);
  const markup = `"'><img src=x onerror=alert(1)>&amp;#?%`;
  const role = "<b>&id=#%";
  await cluster.master();
  cluster.agent(markup, "cpus:2;constructor:1;__proto__:1;<i>:1");
  await cluster.run("run --role", role, "--name", markup, "--", "echo", `<script>alert(2)</script>`);
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  peers.framework(markup, role);

  /** @param {string[]} texts */
  async function showsAsText(...texts) {
    await sees(page, ...texts);
    assert.equal(await page.locator("main :is(img, script, a b:not(.figure b), td b)").count(), 0);
    assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|\[object|native code/);
  }
  await page.goto(`http://${cluster.address}/`);
  await showsAsText(markup, role, "__proto__", "<i>");
  const details = { Jobs: "Submitted", Agents: "Address", Frameworks: "Name" };
  for (const [view, fact] of Object.entries(details)) {
    await follow(page, view);
    await page.getByRole("heading", { name: view, level: 1 }).waitFor();
    await showsAsText(markup);
    await follow(page, markup);
    await showsAsText(fact, markup);
  }
  await follow(page, role);
  await showsAsText(`Role ${role}`, "constructor");
  await follow(page, "Tasks");
  await page.getByRole("link", { name: /^job-.*\.0$/ }).click();
  await showsAsText("End of output");
  assert.equal(await page.getByRole("region", { name: "Output" }).textContent(), "<script>alert(2)</script>\n");
});

test("it works by keyboard, in the dark, and rests while hidden", async (t) => {
  const { cluster, page } = await setUp(t, { colorScheme: "dark" });
  await cluster.master();
  const peers = new Peers(cluster.address);
  t.after(() => peers.stop());
  for (const name of ["n-9", "n-10", "n-11"]) peers.agent(name, { cpus: 4 });
  await cluster.run("run --detach --name first -- true");
  await page.goto(`http://${cluster.address}/`);
  await sees(page, "1 of 12");
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  assert.equal(await background(), "rgb(17, 22, 21)");
  await page.emulateMedia({ colorScheme: "light" });
  assert.equal(await background(), "rgb(246, 246, 243)");

  /** @param {string[]} keys */
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("3");
  await sees(page, "3 agents");
  await press("/", "Tab");
  await sees(page, "n-9 is active");
  await press("ArrowRight");
  await sees(page, "n-10 is active");
  await press("Enter");
  await sees(page, "id-n-10");

  await press("4");
  await sees(page, /^first$/);
  await press("/", "Tab");
  await cluster.run("run --detach --name second -- true");
  await sees(page, /^second$/);
  assert.equal(await page.locator(":focus").textContent(), "first");

  // A headless page is never hidden, so it is told that it is. Its clock then skips a minute.
  await page.clock.install();
  /** @param {boolean} value */
  const hide = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await page.reload();
  await sees(page, /^second$/);
  await hide(true);
  let requests = 0;
  page.on("request", () => requests++);
  await page.clock.runFor(60_000);
  await cluster.run("run --detach --name third -- true");
  assert.equal(requests, 0);
  await hide(false);
  await sees(page, /^third$/);
});

test("long output keeps its end in view, and a character that spans two chunks stays whole", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  cluster.agent("node-1", "cpus:1");
  await cluster.run("run --detach -- sh -c", "yes €€ | head -n 300000; echo the-end");
  await page.goto(`http://${cluster.address}/#/tasks`);
  await page.getByRole("link", { name: /^job-/ }).click();
  await sees(page, "End of output. Earlier lines are left out.");
  const pane = page.getByRole("group", { name: "stdout" });
  const text = (await pane.textContent()) ?? "";
  assert.ok(text.length > 100_000 && text.length <= 200_000);
  assert.equal(text.replaceAll(/[€\n]/g, ""), "the-end");
  await waitFor("the end", () => pane.evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2));
});

test("the end of both streams is shown, however much came before", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  cluster.agent("node-1", "cpus:1");
  // Each hole is a terabyte that takes no room, and could not be read within the test's patience.
  const flood = "truncate -s +1T stdout; seq 200000";
  const wait = "while [ -e stdout ] && [ ! -e ../../../../../go ]; do sleep 0.05; done";
  const script = `echo early >&2; ${flood}; ${wait}; ${flood}; echo last; echo BOOM >&2; exit 9`;
  await cluster.run("run --detach -- sh -c", script);
  await page.goto(`http://${cluster.address}/#/tasks`);
  await page.getByRole("link", { name: /^job-/ }).click();
  /** @param {string} name @param {string} end */
  const endsWith = (name, end) =>
    waitFor(end, async () => (await page.getByRole("group", { name }).textContent())?.endsWith(end));
  await endsWith("stdout", "199999\n200000\n");
  await sees(page, "Following. Earlier lines are left out.");
  writeFileSync(join(cluster.dir, "go"), "");
  await sees(page, "End of output. Earlier lines are left out.");
  await endsWith("stdout", "200000\nlast\n");
  assert.equal(await page.getByRole("group", { name: "stderr" }).textContent(), "early\nBOOM\n");
  await snap(page, "output");
});

test("colours are shown, and a carriage return starts its line afresh", async (t) => {
  const { cluster, page } = await setUp(t);
  await cluster.master();
  cluster.agent("node-1", "cpus:1");
  const before = String.raw`\033]0;title\007dos\r\n\033[1;31mred\033[0m \033[38;5;31mplain\033[m\n10%%\033[3`;
  const after = String.raw`2m\r\033[K55%%\r100%%\033[39m\n`;
  const wait = `while [ -e stdout ] && [ ! -e ${cluster.dir}/go ]; do sleep 0.05; done`;
  await cluster.run("run --detach -- sh -c", `printf '${before}'; ${wait}; printf '${after}'`);
  await page.goto(`http://${cluster.address}/#/tasks`);
  await page.getByRole("link", { name: /^job-/ }).click();
  await sees(page, /^10%$/);
  writeFileSync(join(cluster.dir, "go"), "");
  await sees(page, "End of output.");
  const pane = page.getByRole("group", { name: "stdout" });
  assert.equal(await pane.textContent(), "dos\nred plain\n100%\n");
  const colour = (/** @type {string} */ text) => pane.getByText(text).evaluate((it) => getComputedStyle(it).color);
  assert.equal(await colour("plain"), await colour("dos"));
  assert.deepEqual([await colour("red"), await colour("100%")], ["rgb(204, 68, 55)", "rgb(26, 127, 55)"]);
  await snap(page, "colours");
});

test("a master that hangs is not called live", async (t) => {
  const { cluster, page } = await setUp(t);
  const master = await cluster.master();
  await page.goto(`http://${cluster.address}/`);
  await sees(page, /^live$/);
  master.child.kill("SIGSTOP");
  await follow(page, "Roles");
  await sees(page, "Loading", /^no answer$/, "The master does not answer.");
  await snap(page, "hanging");
  master.child.kill("SIGCONT");
  await sees(page, /^live$/, "No roles yet");
});
