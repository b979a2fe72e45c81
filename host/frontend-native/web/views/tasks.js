import { explanation } from "../explanation.js";
import { amount, amounts, commandLine, lasted, moment, span } from "../format.js";
import { output } from "../output.js";
import {
  aside,
  card,
  code,
  empty,
  facts,
  link,
  listing,
  narrowed,
  paged,
  search,
  state,
  stateChoice,
  table,
} from "../widgets.js";

/** @param {string} id */
const isExecutor = (id) => id.startsWith("executor/");

/** @param {Excerpt<Task>} rows @param {URLSearchParams} query */
export const taskTable = (rows, query) =>
  table(
    rows,
    {
      Task: (it) =>
        link(
          "task",
          { framework: it.framework_id, id: it.id, ...(isExecutor(it.id) && { agent: it.agent_id }) },
          it.id,
        ),
      Name: (it) => it.name,
      State: (it) => [state(it.state), Boolean(it.exit_code) && aside(` with ${it.exit_code}`)],
      Role: (it) => link("role", { name: it.role }, it.role),
      Agent: (it) => link("agent", { id: it.agent_id }, it.hostname),
      Size: (it) => amounts(it.resources),
      "#Time": (it) => lasted(it.launched_at, it.ended_at),
    },
    paged(query),
  );

/** @type {OpenView} */
export const tasks = (query) => ({
  title: narrowed("Tasks", query),
  controls: [stateChoice(query), search(query, "Name, id, user, role or host")],
  async render(load) {
    const rows = await load("tasks", Object.fromEntries(query));
    return listing(rows, query, empty("No tasks yet", "Jobs and frameworks start them."), taskTable(rows, query));
  },
});

/** @type {OpenView} */
export const task = (query, left) => ({
  title: isExecutor(query.get("id") ?? "") ? "Executor" : "Task",
  below: !isExecutor(query.get("id") ?? "") && output(Object.fromEntries(query), left),
  async render(load) {
    const { task: it, command } = await load("task", Object.fromEntries(query));
    const about = facts({
      Name: it.name,
      State: state(it.state),
      Health: it.healthy !== null && (it.healthy ? "Passing" : "Failing"),
      User: it.owner,
      Role: link("role", { name: it.role }, it.role),
      Id: code(it.id),
      Job: it.job_id && link("job", { id: it.job_id }, it.job_id),
      Framework: !it.job_id && link("framework", { id: it.framework_id }, it.framework_id),
      Agent: link("agent", { id: it.agent_id }, it.hostname),
      Launched: moment(it.launched_at),
      Ended: it.ended_at !== null && moment(it.ended_at),
      "Exit code": it.exit_code?.toString(),
      Message: it.message,
      Resources: code(it.resources_text),
      "CPU time": it.cpu_seconds !== null && span(it.cpu_seconds),
      "Peak memory": it.peak_mem !== null && amount("mem", it.peak_mem),
      Command: command.length > 0 && code(commandLine(command)),
    });
    const subject = { kind: "task", name: it.id, framework: it.framework_id };
    return [card("", about), !isExecutor(it.id) && (await explanation(load, subject))];
  },
});
