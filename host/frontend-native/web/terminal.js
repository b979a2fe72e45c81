// Output that was written for a terminal. Colours and bold are shown, a carriage return starts its line afresh as a
// progress bar expects, and all other control sequences are left out.

import { h } from "./dom.js";

const MAX_CHARS = 200_000;
const MAX_PIECES = 10_000;
const COLOURS = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

/** A carriage return, a CSI sequence, an OSC sequence such as a title, any other escape, or any other control. */
const CONTROL =
  /(\r|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x08\x0b-\x1f\x7f])/;
/** The start of a sequence whose end is in the next chunk. */
const UNFINISHED = /\x1b(?:\[[0-?]{0,100}[ -/]?|\][^\x07\x1b\n]{0,2000}\x1b?|[ -/])?$/;

/** @typedef {{ text: string, style: string, element?: HTMLElement }} Piece */

export class Terminal {
  /** Whether earlier text has made way. */
  isCut = false;
  #screen;
  /** One that has a line feed ends with one, so the last line can be taken away. @type {Piece[]} */
  #pieces = [];
  #chars = 0;
  #unfinished = "";
  #hasReturned = false;
  #colour = "";
  #isBold = false;

  /** @param {HTMLElement} screen It is emptied. */
  constructor(screen) {
    this.#screen = screen;
    screen.replaceChildren();
  }

  /** @param {string} chunk */
  write(chunk) {
    const text = this.#unfinished + chunk;
    this.#unfinished = UNFINISHED.exec(text)?.[0] ?? "";
    const parts = text.slice(0, text.length - this.#unfinished.length).split(CONTROL);
    parts.forEach((part, index) => (index % 2 ? this.#obey(part) : this.#print(part)));
    this.#trim();
    for (const piece of this.#pieces.slice(this.#pieces.findLastIndex((it) => it.element) + 1)) {
      piece.element = this.#screen.appendChild(h("span", { class: piece.style || false }, piece.text));
    }
  }

  /** @param {string} control */
  #obey(control) {
    if (control === "\r") this.#hasReturned = true;
    const codes = /^\x1b\[([\d;:]*)m$/.exec(control)?.[1]?.split(";") ?? [];
    while (codes.length) {
      const code = parseInt(codes.shift() || "0");
      if ([0, 1, 22].includes(code)) this.#isBold = code === 1;
      if (code === 0 || code === 39) this.#colour = "";
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = COLOURS[code % 10] ?? "";
      if ([38, 48, 58].includes(code)) {
        // The numbers that follow are a colour and no codes. Only the first 16 of the palette are shown.
        const [kind, index] = codes.splice(0, codes[0] === "5" ? 2 : codes[0] === "2" ? 4 : 0).map(Number);
        if (code === 38) this.#colour = (kind === 5 && index !== undefined && index < 16 && COLOURS[index % 8]) || "";
      }
    }
  }

  /** @param {string} text */
  #print(text) {
    if (!text) return;
    if (this.#hasReturned && text[0] !== "\n") {
      const lineStart = this.#pieces.findLastIndex((it) => it.text.endsWith("\n")) + 1;
      this.#drop(this.#pieces.splice(lineStart));
    }
    this.#hasReturned = false;
    const style = [this.#colour && `ansi-${this.#colour}`, this.#isBold && "ansi-bold"].filter(Boolean).join(" ");
    const lineStart = text.lastIndexOf("\n") + 1;
    for (const part of [text.slice(0, lineStart), text.slice(lineStart)]) {
      if (part) this.#pieces.push({ text: part, style });
    }
    this.#chars += text.length;
  }

  #trim() {
    let [surplus, chars] = [0, this.#chars];
    while (chars > MAX_CHARS || this.#pieces.length - surplus > MAX_PIECES) {
      chars -= this.#pieces[surplus++]?.text.length ?? 0;
    }
    this.#drop(this.#pieces.splice(0, surplus));
    this.isCut ||= surplus > 0;
  }

  /** @param {Piece[]} pieces */
  #drop(pieces) {
    for (const { text, element } of pieces) {
      this.#chars -= text.length;
      element?.remove();
    }
  }
}
