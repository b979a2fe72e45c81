// The end of a task's stdout and stderr, as they are written.

import { Refusal, request } from "./api.js";
import { h } from "./dom.js";
import { Terminal } from "./terminal.js";
import { card } from "./widgets.js";

const [FAILURE, STDERR] = [0, 2];
const HEADER_BYTES = 13;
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
        const end = HEADER_BYTES + header.getUint32(9);
        if (rest.length < end) break;
        yield {
          kind: header.getUint8(0),
          offset: Number(header.getBigUint64(1)),
          data: rest.subarray(HEADER_BYTES, end),
        };
        rest = rest.subarray(end);
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** The end of one stream. Each has a pane of its own, so that a flood in one cannot bury the other's last words. */
class Pane {
  /** Where in the stream the text ends. */
  offset = 0;
  terminal;
  #decoder = new TextDecoder();
  #sticks = true;
  #isScrollDue = false;

  /** @param {string} name */
  constructor(name) {
    const pre = h("pre", { class: `output ${name}`, tabindex: 0, role: "group", "aria-label": name });
    pre.onscroll = () => (this.#sticks = this.#isScrollDue || pre.scrollHeight - pre.scrollTop - pre.clientHeight < 20);
    this.pre = pre;
    this.terminal = new Terminal(pre);
    this.element = h("div", { class: "stream", "data-name": name, hidden: true }, pre);
  }

  /** @param {number} offset @param {Uint8Array} data */
  append(offset, data) {
    const followsGap = offset !== this.offset;
    this.offset = offset + data.length;
    if (followsGap) {
      [this.terminal, this.#decoder] = [new Terminal(this.pre), new TextDecoder()];
      this.terminal.isCut = true;
      // The gap may have taken the first bytes of a character.
      data = data.subarray(
        Math.max(
          0,
          data.findIndex((byte) => (byte & 0xc0) !== 0x80),
        ),
      );
    }
    this.terminal.write(this.#decoder.decode(data, { stream: true }));
    this.element.hidden = false;
    if (!this.#sticks || this.#isScrollDue) return;
    this.#isScrollDue = true;
    requestAnimationFrame(() => {
      this.pre.scrollTop = this.pre.scrollHeight;
      this.#isScrollDue = false;
    });
  }
}

/** @param {Record<string, string>} task Its `framework` and `id`. @param {AbortSignal} left */
export function output(task, left) {
  const [stdout, stderr] = [new Pane("stdout"), new Pane("stderr")];
  const note = h("p", { class: "more" });

  /** @param {string} text */
  function say(text) {
    note.textContent = `${text}${stdout.terminal.isCut || stderr.terminal.isCut ? " Earlier lines are left out." : ""}`;
  }

  /** Goes on from where the last read stopped. @param {AbortSignal} signal */
  async function read(signal) {
    const offsets = { stdout: String(stdout.offset), stderr: String(stderr.offset) };
    const { body } = await request("output", { ...task, ...offsets }, signal);
    const hasOutput = () => stdout.offset + stderr.offset > 0;
    say(hasOutput() ? "Following." : "Nothing so far.");
    for await (const { kind, offset, data } of body ? frames(body) : []) {
      // A later read may have begun at this very offset.
      signal.throwIfAborted();
      if (kind === FAILURE) throw new Error(new TextDecoder().decode(data));
      (kind === STDERR ? stderr : stdout).append(offset, data);
      say("Following.");
    }
    say(hasOutput() ? "End of output." : "The task wrote nothing.");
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
  return card("Output", h("div", { role: "region", "aria-label": "Output" }, stdout.element, stderr.element), note);
}
