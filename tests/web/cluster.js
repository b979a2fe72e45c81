// The real binary, as master and agent processes on loopback ports.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const PATIENCE_MS = 90_000;
const BINARY = process.env.APPORTION_BINARY ?? join(process.env.CARGO_TARGET_DIR ?? `${ROOT}target`, "debug/apportion");

/** @template T @param {string} what @param {() => T | Promise<T>} probe */
export async function waitFor(what, probe) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(50)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export class Cluster {
  dir = mkdtempSync(join(tmpdir(), "apportion-web-"));
  /** That of the first master. */
  address = "";
  /** @type {import("node:child_process").ChildProcess[]} */
  #processes = [];

  /** @param {string[]} args */
  spawn(args, program = BINARY) {
    const child = spawn(program, args, { cwd: this.dir, stdio: ["ignore", "ignore", "pipe"] });
    let log = "";
    child.stderr.on("data", (text) => (log = log.length < 100_000 ? log + text : log));
    this.#processes.push(child);
    return { child, log: () => log };
  }

  async master({ listen = "127.0.0.1:0", name = "master", flags = /** @type {string[]} */ ([]) } = {}) {
    const { child, log } = this.spawn([
      "master",
      "--listen",
      listen,
      "--work-dir",
      name,
      "--log-format=json",
      ...flags,
    ]);
    const address = await waitFor("a master to listen", () => {
      if (child.exitCode !== null) throw new Error(log());
      return /"address":"([^"]+)"/.exec(log())?.[1];
    });
    this.address ||= address;
    return { child, address };
  }

  /** @param {string} hostname @param {string} resources @param {string[]} flags */
  agent(hostname, resources, ...flags) {
    const own = ["--hostname", hostname, "--resources", resources, "--work-dir", `agent-${this.#processes.length}`];
    const usual = ["--no-detect", "--listen=127.0.0.1:0", "--master", this.address];
    return this.spawn(["agent", ...usual, ...own, ...flags]).child;
  }

  /** Runs a command. @param {string} line Split at spaces. @param {string[]} rest Passed as they are. */
  async run(line, ...rest) {
    const env = { ...process.env, APPORTION_MASTER: this.address };
    const options = { cwd: this.dir, env, timeout: PATIENCE_MS, maxBuffer: 1 << 30 };
    return (await promisify(execFile)(BINARY, [...line.split(" "), ...rest], options)).stdout.trim();
  }

  async stop() {
    for (const child of this.#processes.toReversed()) await end(child);
    rmSync(this.dir, { recursive: true, force: true });
  }
}

/** @param {import("node:child_process").ChildProcess} child @param {NodeJS.Signals} signal */
export async function end(child, signal = "SIGKILL") {
  if (child.exitCode === null && child.kill(signal)) await once(child, "exit");
}

/** A shell command that lasts as long as a cluster's directory, so that no task outlives its test. @param {Cluster} cluster */
export const linger = (cluster) => `while [ -d '${cluster.dir}' ]; do sleep 0.5; done`;
