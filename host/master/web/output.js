// A task's output, as it is written.

import { Refusal, request } from "./api.js";
import { h } from "./dom.js";
import { card } from "./widgets.js";

const [FAILURE, STDERR] = [0, 2];
const HEADER_BYTES = 5;
const MAX_SHOWN_CHARS = 200_000;
const MAX_SHOWN_PIECES = 2000;
const MAX_READ_MIB = 64;
const RETRY_MS = 5000;

/** @param {ReadableStream<Uint8Array>} body */
async function* frames(body) {
  const reader = body.getReader();
  let rest = new Uint8Array();
  try {
    for (let read; !(read = await reader.read()).done;) {
      const joined = new Uint8Array(rest.length + read.value.length);
      joined.set(rest);
      joined.set(read.value, rest.length);
      rest = joined;
      while (rest.length >= HEADER_BYTES) {
        const header = new DataView(rest.buffer, rest.byteOffset);
        const end = HEADER_BYTES + header.getUint32(1);
        if (rest.length < end) break;
        yield { kind: header.getUint8(0), data: rest.subarray(HEADER_BYTES, end) };
        rest = rest.subarray(end);
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @param {Record<string, string>} task Its `framework` and `id`. @param {AbortSignal} left */
export function output(task, left) {
  const pane = h("pre", { class: "output", tabindex: 0, role: "region", "aria-label": "Output" });
  const note = h("p", { class: "more" });
  let [shown, isCut, sticks, isScrollDue] = [0, false, true, false];
  pane.onscroll = () => (sticks = isScrollDue || pane.scrollHeight - pane.scrollTop - pane.clientHeight < 20);

  /** @param {number} kind @param {string} text */
  function append(kind, text) {
    pane.append(h("span", { class: kind === STDERR && "stderr" }, text));
    shown += text.length;
    while (pane.firstChild && (shown > MAX_SHOWN_CHARS || pane.childElementCount > MAX_SHOWN_PIECES)) {
      shown -= pane.firstChild.textContent?.length ?? 0;
      pane.firstChild.remove();
      isCut = true;
    }
    if (!sticks || isScrollDue) return;
    isScrollDue = true;
    requestAnimationFrame(() => {
      pane.scrollTop = pane.scrollHeight;
      isScrollDue = false;
    });
  }

  /** @param {string} text */
  const say = (text) => (note.textContent = `${text}${isCut ? " Earlier lines are left out." : ""}`);

  /** @param {AbortSignal} signal */
  async function read(signal) {
    const { body } = await request("output", task, signal);
    const [stdout, stderr] = [new TextDecoder(), new TextDecoder()];
    let bytes = 0;
    [shown, isCut] = [0, false];
    pane.replaceChildren();
    say("Nothing so far.");
    for await (const { kind, data } of body ? frames(body) : []) {
      if (kind === FAILURE) throw new Error(new TextDecoder().decode(data));
      append(kind, (kind === STDERR ? stderr : stdout).decode(data, { stream: true }));
      bytes += data.length;
      if (bytes > MAX_READ_MIB << 20) return say(`Stopped after ${MAX_READ_MIB} MiB; "apportion logs" has it all.`);
      say("Following.");
    }
    say(bytes ? "End of output." : "The task wrote nothing.");
  }

  // A hidden tab gives its stream up, since a browser has only six connections for all tabs of one master.
  let reading = new AbortController();
  let isDone = false;
  function follow() {
    reading.abort();
    if (document.hidden || isDone || left.aborted) return;
    reading = new AbortController();
    const signal = AbortSignal.any([left, reading.signal]);
    read(signal).then(
      () => (isDone = true),
      (error) => {
        if (signal.aborted) return;
        say(`The output cannot be read: ${error.message}.`);
        if (!(error instanceof Refusal && error.status < 500)) setTimeout(() => signal.aborted || follow(), RETRY_MS);
      },
    );
  }
  document.addEventListener("visibilitychange", follow, { signal: left });
  follow();
  return card("Output", pane, note);
}
