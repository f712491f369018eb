// The end of a trial's log, which grows as the trial prints.

import { el, fillOptions, section, setText, showText } from "./dom.js";
import { ask } from "./source.js";

/**
 * @param {string} run
 * @param {number} trial
 */
export function logSection(run, trial) {
  const select = el("select", { "aria-label": "Log file", hidden: "" });
  const note = el("p", { class: "note" });
  const text = el("pre", { tabindex: "0" });
  let size = -1;
  select.onchange = () => (size = -1);

  async function update() {
    const name = select.value;
    const log = await ask("log", { run, trial, name, size });
    if (select.value !== name) return;
    fillOptions(
      select,
      log.names.map((each) => [each, each]),
      log.name,
    );
    select.hidden = log.names.length < 2;
    const whole = log.cut ? "This is its end. `steadytune logs` prints all of it." : "";
    showText(note, log.size ? whole : "Nothing has been printed, or has reached the store yet.");
    size = log.size;
    if (log.text === null) return;
    // It follows the end only for a reader who has not scrolled back.
    const isAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 8;
    text.hidden = !log.text;
    setText(text, log.text);
    if (isAtEnd) text.scrollTop = text.scrollHeight;
  }
  return { element: section("log", "Log", select, note, text), update };
}
