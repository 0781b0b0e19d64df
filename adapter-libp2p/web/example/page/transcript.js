// The list of messages, in the order that is the same for everybody.

import { show } from "./content.js";

const TICKS = {
  waiting: { sign: "…", meaning: "Waiting for a node" },
  sent: { sign: "✓", meaning: "A node has it" },
  confirmed: { sign: "✓✓", meaning: "Somebody has received it" },
  failed: { sign: "Not sent", meaning: "It has been given up" },
};

/** @typedef {{ id: string, sender: string, clock: number, content: Uint8Array | undefined }} Entry */

export class Transcript {
  /** @type {{ clock: number, id: string, element: HTMLElement }[]} */
  #rows = [];
  #list;
  #me;

  /**
   * @param {HTMLElement} list
   * @param {string} me
   */
  constructor(list, me) {
    this.#list = list;
    this.#me = me;
  }

  /**
   * After a reload a message can come both from the log and as an item. It is shown once.
   * @param {Entry} entry
   */
  addMessage({ id, sender, clock, content }) {
    if (this.#rows.some((row) => row.id === id)) return;
    const isOurs = sender === this.#me;
    const footer = element("footer", "", new Date(clock).toLocaleTimeString([], { timeStyle: "short" }));
    if (isOurs) footer.append(element("span", "tick"));
    const row = element("li", isOurs ? "message ours" : "message");
    if (!isOurs) row.append(element("bdi", "sender", sender));
    const body = show(content);
    row.append(body, footer);
    const isAtEnd = this.#insert(clock, id, row, isOurs);
    // A picture takes its room only once it has been decoded.
    if (isAtEnd) body.addEventListener("load", this.#scrollToEnd.bind(this));
  }

  /**
   * @param {string} text
   * @param {Date} time
   */
  addNotice(text, time) {
    this.#insert(time.getTime(), "", element("li", "notice", text), false);
  }

  /**
   * @param {string} id
   * @param {keyof TICKS} state
   */
  setTick(id, state) {
    const tick = this.#rows.find((row) => row.id === id)?.element.querySelector(".tick");
    if (!(tick instanceof HTMLElement) || tick.dataset.state === "confirmed") return;
    tick.dataset.state = state;
    tick.textContent = TICKS[state].sign;
    tick.title = TICKS[state].meaning;
  }

  /**
   * Returns whether the list follows the newest message. It does not while older ones are being read.
   * @param {number} clock
   * @param {string} id
   * @param {HTMLElement} row
   * @param {boolean} mustShow
   * @returns {boolean}
   */
  #insert(clock, id, row, mustShow) {
    const isAtEnd = mustShow || this.#list.scrollHeight - this.#list.scrollTop - this.#list.clientHeight < 80;
    const index = this.#rows.findLastIndex((it) => it.clock < clock || (it.clock === clock && it.id <= id)) + 1;
    this.#list.insertBefore(row, this.#rows[index]?.element ?? null);
    this.#rows.splice(index, 0, { clock, id, element: row });
    if (isAtEnd) this.#scrollToEnd();
    return isAtEnd;
  }

  #scrollToEnd() {
    this.#list.scrollTop = this.#list.scrollHeight;
  }
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {string} [textContent]
 * @returns {HTMLElement}
 */
function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}
