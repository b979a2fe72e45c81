// Makes docs/web.png from a real master with simulated agents. It takes two minutes, to have some history.

import { setTimeout as sleep } from "node:timers/promises";
import { launch, newPage, sees } from "./browser.js";
import { Cluster, ROOT } from "./cluster.js";
import { Peers } from "./peers.js";

const STORY = [
  "quota set web --guarantee cpus:600",
  "quota set batch --limit cpus:900",
  "run --detach --name storefront --role web --cpus 4 --mem 24GiB --count 90 -- serve",
  "run --detach --name nightly-etl --role batch --cpus 8 --mem 32GiB --count 70 -- etl",
  "run --detach --name finetune --role ml/research --cpus 8 --mem 96GiB --gpus 2 --count 24 -- train",
  "run --detach --name search --role web --cpus 4 --mem 48GiB --count 60 -- serve",
  "kill nightly-etl",
  "run --detach --name pretrain --role ml/prod --cpus 16 --mem 128GiB --gpus 4 --count 24 --gang -- train",
  "run --detach --name builds --role ci --cpus 4 --mem 8GiB --count 60 -- make",
  "run --detach --name reindex --role batch --cpus 8 --mem 32GiB --count 160 -- etl",
  "kill finetune",
  "run --detach --name evaluate --role ml/research --cpus 4 --mem 64GiB --gpus 1 --count 36 -- eval",
];

const cluster = new Cluster();
const peers = new Peers((await cluster.master()).address);
try {
  for (let index = 1; index <= 96; index++) {
    peers.agent(`node-${index}`, index % 4 ? { cpus: 32, mem: 196608 } : { cpus: 64, mem: 524288, gpus: 8 });
  }
  await sleep(3000);
  for (const line of STORY) {
    await cluster.run(line);
    if (!line.startsWith("quota")) await sleep(11_000);
  }
  const browser = await launch();
  const page = await newPage(browser, { viewport: { width: 1280, height: 888 } });
  await page.goto(`http://${cluster.address}/`);
  await sees(page, "evaluate");
  await page.screenshot({ path: `${ROOT}docs/web.png` });
  await browser.close();
} finally {
  peers.stop();
  await cluster.stop();
}
