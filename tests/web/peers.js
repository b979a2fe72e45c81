// Simulated agents and frameworks, which speak gRPC to a real master.

import { credentials, makeClientConstructor } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { ROOT } from "./cluster.js";

const FILES = ["agent", "framework", "operator", "policy"].map((name) => `apportion/v1/${name}.proto`);
const PROTOS = loadSync(FILES, { includeDirs: [`${ROOT}sdk/proto/proto`] });

const SESSIONS_PER_CONNECTION = 100;

/** A client with a connection of its own. @param {string} service @param {string} address @returns {any} */
export function connect(service, address) {
  const Client = makeClientConstructor(/** @type {any} */ (PROTOS[`apportion.v1.${service}`]), service);
  const options = { "grpc.enable_http_proxy": 0, "grpc.use_local_subchannel_pool": 1 };
  return new Client(address, credentials.createInsecure(), options);
}

export class Peers {
  /** @type {import("@grpc/grpc-js").ClientDuplexStream<object, any>[]} */
  #sessions = [];
  /** @type {import("@grpc/grpc-js").Client[]} */
  #connections = [];
  /** @type {Map<string, any>} The newest connection to each service. */
  #newest = new Map();
  #address;

  /** @param {string} address */
  constructor(address) {
    this.#address = address;
  }

  /** @param {string} service @param {object} first */
  #open(service, first) {
    if (!this.#newest.has(service) || this.#sessions.length % SESSIONS_PER_CONNECTION === 0) {
      const connection = connect(service, this.#address);
      this.#connections.push(connection);
      this.#newest.set(service, connection);
    }
    const session = this.#newest.get(service).Session();
    // A session ends only when the test does, or its master is killed.
    session.on("error", () => {}).write(first);
    this.#sessions.push(session);
    return session;
  }

  /**
   * One whose tasks run until they are killed.
   * @param {string} hostname @param {Amounts} amounts @param {object[]} running The launches that it starts with.
   */
  agent(hostname, amounts, rack = "a", running = []) {
    const total = Object.entries(amounts).map(([name, scalar]) => ({ name, scalar }));
    const attributes = [{ name: "rack", value: rack }];
    const register = { agentId: `id-${hostname}`, hostname, address: "127.0.0.1:1", report: { total }, attributes };
    const tasks = running.map((launch) => ({ launch, state: "TASK_STATE_RUNNING" }));
    const session = this.#open("AgentService", { register: { ...register, tasks } });
    const launchIds = new Map();
    session.on("data", (/** @type {any} */ { launch, kill }) => {
      if (!launch && !kill) return;
      const { frameworkId, taskId } = launch ?? kill;
      if (launch) launchIds.set(taskId, launch.launchId);
      const [state, sequence] = launch ? ["TASK_STATE_RUNNING", 1] : ["TASK_STATE_KILLED", 2];
      session.write({ update: { frameworkId, taskId, launchId: launchIds.get(taskId), state, sequence } });
    });
    return session;
  }

  /** One that sits on its offers. @param {string} name @param {string} role */
  framework(name, role) {
    return this.#open("FrameworkService", { subscribe: { name, roles: [role] } }).resume();
  }

  stop() {
    this.#sessions.forEach((session) => session.cancel());
    this.#connections.forEach((connection) => connection.close());
  }
}
