import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { amounts, commandLine, counted, lasted, moment, number, span } from "../format.js";
import {
  aside,
  bar,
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
import { taskTable } from "./tasks.js";

export const noJobs = () => empty("No jobs yet", "Try ", code("apportion run -- echo hello"), ".");

/** `failed_tasks` counts killed tasks too, which is not what people mean by the word. @param {Job} it */
const ended = (it) => ({
  finished: it.finished_tasks,
  failed: it.failed_tasks - it.killed_tasks,
  killed: it.killed_tasks,
});

/** @param {Job} it */
export function progress(it) {
  const { count, live_tasks: live } = it;
  const { finished, failed, killed } = ended(it);
  const started = `${number(finished + failed + killed + live)}/${number(count)}`;
  return h("div", { class: "gauge" }, bar(count, { finished, failed, killed, live }), started);
}

/** @param {string | null} text */
const remark = (text) => text && h("p", {}, aside(text));

/** @param {Job} it */
const dependencies = (it) =>
  it.after.map(({ job_id: id, outcome }) => h("p", {}, link("job", { id }, id), aside(` (${outcome})`)));

/** @type {OpenView} */
export const jobs = (query) => ({
  title: narrowed("Jobs", query),
  controls: [stateChoice(query), search(query, "Name, id, user, role or label")],
  async render(load) {
    const rows = await load("jobs", Object.fromEntries(query));
    const list = table(
      rows,
      {
        Job: (it) => [link("job", { id: it.id }, it.name), remark(it.waiting_reason ?? it.end_reason)],
        State: (it) => state(it.state),
        User: (it) => it.owner ?? "",
        Role: (it) => link("role", { name: it.role }, it.role),
        "Each task": (it) => amounts(it.size),
        "Tasks started": progress,
        "#Time": (it) => lasted(it.submitted_at, it.ended_at),
      },
      paged(query),
    );
    return listing(rows, query, noJobs(), list);
  },
});

/** @type {OpenView} */
export const job = (query) => ({
  title: "Job",
  controls: [stateChoice(query), search(query, "Task id or host")],
  async render(load) {
    const { job: it, tasks } = await load("job", Object.fromEntries(query));
    const { waiting_tasks: waiting, unreachable_tasks: unreachable, first_failure: failure } = it;
    // Where no process gave a code, a 1 stands in.
    const hasRealCode = it.exit_code === 0 || it.exit_code === failure?.exit_code;
    const tally = {
      waiting,
      live: it.live_tasks - unreachable,
      unreachable,
      ...ended(it),
      requeued: it.requeued_tasks,
      retried: it.retried_tasks,
    };
    const counts = Object.entries(tally).filter(([, count]) => count);
    const about = facts({
      Name: it.name,
      State: [state(it.state), it.on_hold && aside(" on hold")],
      User: it.owner,
      Role: link("role", { name: it.role }, it.role),
      Id: code(it.id),
      Tasks: counts.map(([name, count]) => `${number(count)} ${name}`).join(", "),
      "Each task": amounts(it.size),
      Submitted: moment(it.submitted_at),
      Ended: it.ended_at !== null && moment(it.ended_at),
      "Exit code": hasRealCode && it.exit_code?.toString(),
      "First failure": it.state !== "killed" && failure?.task_id && `${failure.task_id}: ${failure.message}`,
      Priority: it.priority !== 0 && number(it.priority),
      Gang: it.gang && "All start at once",
      Service: it.service && `Keeps ${number(it.count)} running`,
      Indices: it.array,
      "Time limit": it.time_limit_seconds !== null && span(it.time_limit_seconds),
      Retries: it.retries > 0 && number(it.retries),
      After: it.after.length > 0 && dependencies(it),
      Labels: Object.entries(it.labels)
        .map(([key, value]) => `${key}=${value}`)
        .join(", "),
      Constraints: it.constraints.join(" and "),
      Image: it.image !== null && code(it.image),
      "Image digest": it.image_digest !== null && code(it.image_digest),
      Command: code(commandLine(it.command)),
    });
    const none =
      query.get("state") || query.get("q")
        ? empty("No task that has been placed matches")
        : empty("No tasks", it.ended_at === null ? "None has started yet." : "The master remembers none.");
    const showsWaiting = waiting > 0 && ["waiting", "live", null].includes(query.get("state"));
    const unplaced = `Waiting to be placed, and not listed until then: ${counted(waiting, "task")}.`;
    return [
      card("", about),
      await explanation(load, { kind: "job", name: it.id }),
      card(
        "Tasks",
        tasks.matching ? taskTable(tasks, query) : none,
        showsWaiting && h("p", { class: "more" }, unplaced),
      ),
    ];
  },
});
