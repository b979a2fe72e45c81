// The parts of the reports under /ui/data/ that the page uses. Objects are as `--json` prints them.
// Times are seconds since the Unix epoch.

type Amounts = Record<string, number>;
type Excerpt<T> = { items: T[]; matching: number };
/** The query of a view whose list comes in pages, and how many rows each has. */
type Pages = { query: URLSearchParams; size: number };
/** Id, host name, state, and the total, used and offered amounts of one resource. */
type AgentRow = [string, string, string, number, number, number];

interface Agent {
  id: string;
  hostname: string;
  address: string;
  version: string | null;
  isolation: string | null;
  enforces: string[];
  container_runtime: string | null;
  problem: string | null;
  drain_reason: string | null;
  gone_when_drained: boolean;
  attributes: Record<string, string>;
  total_text: string;
  total: Amounts;
  used: Amounts;
  offered: Amounts;
  held: Amounts;
}

interface Role {
  name: string;
  weight: number;
  share: number;
  guarantee: Amounts;
  limit: Amounts;
  used: Amounts;
  offered: Amounts;
  reserved: Amounts;
  waiting_tasks: number;
}

interface Framework {
  id: string;
  name: string;
  connected: boolean;
  roles: string[];
  suppressed_roles: string[];
  used: Amounts;
  offered: Amounts;
  live_tasks: number;
}

interface Offer {
  id: string;
  framework_id: string;
  role: string;
  agent_id: string;
  hostname: string;
  resources: Amounts;
  resources_text: string;
  made_at: number;
}

interface Job {
  id: string;
  name: string;
  state: string;
  role: string;
  size: Amounts;
  count: number;
  waiting_tasks: number;
  live_tasks: number;
  finished_tasks: number;
  unreachable_tasks: number;
  failed_tasks: number;
  killed_tasks: number;
  requeued_tasks: number;
  submitted_at: number;
  ended_at: number | null;
  exit_code: number | null;
  command: string[];
  image: string | null;
  image_digest: string | null;
  priority: number;
  gang: boolean;
  constraints: string[];
  first_failure: { task_id: string; exit_code: number | null; message: string } | null;
  waiting_reason: string | null;
  end_reason: string | null;
  owner: string | null;
  labels: Record<string, string>;
  array: string | null;
  service: boolean;
  on_hold: boolean;
  after: { job_id: string; outcome: string }[];
  retries: number;
  retried_tasks: number;
  time_limit_seconds: number | null;
}

interface Task {
  id: string;
  name: string;
  framework_id: string;
  job_id: string | null;
  state: string;
  role: string;
  agent_id: string;
  hostname: string;
  resources: Amounts;
  resources_text: string;
  launched_at: number;
  ended_at: number | null;
  exit_code: number | null;
  message: string | null;
  owner: string | null;
  healthy: boolean | null;
  cpu_seconds: number | null;
  peak_mem: number | null;
}

interface Policy {
  kind: string;
  name: string;
  version: string;
  digest: string;
  settings: Record<string, unknown>;
  faults: number;
  last_fault: string | null;
  warnings: string[];
  rounds: number;
  median_call_ms: number;
  p99_call_ms: number;
  max_call_ms: number;
  memory_bytes: number;
}

interface Shadow {
  candidate: Policy;
  started_at: number;
  rounds: number;
  differing_rounds: number;
  missed_rounds: number;
  roles: { role: string; gains: Amounts; losses: Amounts; tasks_moved: number }[];
  differences: { at: number; only_live: string[]; only_candidate: string[] }[];
}

interface Status {
  version: string;
  leader: string;
  store_kind: string;
  started_at: number;
  agents: number;
  disconnected_agents: number;
  unreachable_agents: number;
  unhealthy_agents: number;
  agent_problems: { agent_id: string; hostname: string; problem: string }[];
  frameworks: number;
  offers: number;
  live_jobs: number;
  live_tasks: number;
  policies: Policy[];
}

interface Reports {
  overview: {
    status: Status;
    history: {
      at: number[];
      live_tasks: number[];
      waiting_tasks: number[];
      resources: { name: string; total: number[]; used: number[]; offered: number[] }[];
    };
    roles: Excerpt<Role>;
    jobs: Excerpt<Job>;
  };
  roles: { total: Amounts; roles: Excerpt<Role> };
  agents: { total: Amounts; agents: AgentRow[] };
  agent: { agent: Agent; state: string; tasks: Excerpt<Task> };
  jobs: Excerpt<Job>;
  job: { job: Job; tasks: Excerpt<Task> };
  tasks: Excerpt<Task>;
  task: { task: Task; command: string[] };
  frameworks: Excerpt<Framework>;
  offers: Excerpt<Offer>;
  offer: { offer: Offer; events: { at: number; kind: string; detail: string | null }[] };
  explanation: { about: string | null; text: string; remedy: string | null; command: string | null }[];
  policies: {
    policies: Policy[];
    shadows: Shadow[];
    changes: {
      at: number;
      kind: string;
      action: string;
      by: string;
      name: string;
      settings: Record<string, unknown>;
      detail: string | null;
    }[];
  };
}

/** Asks the master for a report. */
type Load = <Name extends keyof Reports>(name: Name, query?: Record<string, string>) => Promise<Reports[Name]>;

/** What goes into an element. A string is always text. */
type Content = Node | string | null | false | undefined | Content[];

interface View {
  title: string;
  /** Made once, and left alone by updates. These go beside the title, before the rest, and after it. */
  controls?: Content;
  above?: Content;
  below?: Content;
  /** All that is drawn afresh at each update. */
  render(load: Load): Promise<Content>;
}

/** `query` is that of the address, and the signal tells of the visitor's leaving. */
type OpenView = (query: URLSearchParams, left: AbortSignal) => View;
