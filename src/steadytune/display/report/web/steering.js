// The buttons and fields that send requests to a run's driver, and show its answers.

import { button, el, labelled, showText } from "./dom.js";
import { ask } from "./source.js";

/** @param {Row} row */
function isUnfinished(row) {
  return row.status !== "TERMINATED" && row.status !== "ERROR";
}

/**
 * Each verb, with the trials that it suits. The status does not tell whose pause it is, and only a
 * user's own can be resumed.
 * @type {Record<string, (row: Row) => boolean>}
 */
const TRIAL_VERBS = {
  Pause: (row) => isUnfinished(row) && !row.pauseRequested,
  Resume: (row) => Boolean(row.pauseRequested),
  Retry: (row) => row.status === "ERROR",
  Stop: isUnfinished,
};

/**
 * A line for the driver's answers, and a function that sends a request and fills that line in.
 * @param {string} run
 */
function sender(run) {
  const answer = el("p", { class: "answer", role: "status", hidden: "" });
  /** @type {Set<string>} */
  const unanswered = new Set();
  /**
   * Returns whether the request was taken. A repeat before its answer is not sent.
   * @param {{ verb: string, trial?: number, text?: string }} request
   */
  async function send(request) {
    const key = JSON.stringify(request);
    if (unanswered.has(key)) return false;
    unanswered.add(key);
    answer.dataset.state = "sent";
    showText(answer, "Waiting for the driver…");
    const { state, text } = await ask("steer", { run, ...request }).catch((error) => ({
      state: "refused",
      text: error.message,
    }));
    unanswered.delete(key);
    answer.dataset.state = state;
    showText(answer, text);
    return state !== "refused";
  }
  return { answer, send };
}

/**
 * @param {string} run
 * @returns {Panel}
 */
export function runSteering(run) {
  const { answer, send } = sender(run);
  /**
   * @param {string} verb
   * @param {string} caption
   * @param {string} placeholder
   * @param {string} title
   */
  function form(verb, caption, placeholder, title) {
    const input = el("input", {
      name: verb,
      placeholder,
      title,
      autocapitalize: "off",
      spellcheck: "false",
    });
    const element = el("form", {}, labelled(caption, input), el("button", { class: "verb" }, verb));
    element.onsubmit = async (event) => {
      event.preventDefault();
      const text = input.value;
      if (!text) return;
      const isTaken = await send({ verb, text });
      // The answer may come between the two clicks of a double click.
      if (isTaken && input.value === text) input.value = "";
    };
    return element;
  }
  const stop = button("Stop the run", () => {
    if (confirm("Stop the run? It can be resumed later.")) send({ verb: "stop" });
  });
  stop.className = "danger";
  const forms = [
    form("add", "A trial to add", "lr=0.01 layers=3", "The rest of its config is drawn"),
    form(
      "set",
      "A setting",
      "num_samples=200",
      "num_samples, max_concurrent_trials or time_budget_s",
    ),
  ];
  return {
    element: el("section", { id: "steering" }, ...forms, stop, answer),
    draw({ run: { header } }) {
      stop.hidden = header.phase === "finished" || header.phase === "stopped";
    },
  };
}

/**
 * @param {string} run
 * @param {number} trial
 * @returns {Panel}
 */
export function trialSteering(run, trial) {
  const { answer, send } = sender(run);
  const buttons = Object.entries(TRIAL_VERBS).map(([caption, suits]) => {
    const verb = caption.toLowerCase();
    const element = button(caption, () => {
      if (verb !== "stop" || confirm("Stop this trial for good?")) send({ verb, trial });
    });
    element.name = verb;
    element.className = verb === "stop" ? "danger" : "";
    return { element, suits };
  });
  return {
    element: el("div", { class: "bar" }, ...buttons.map(({ element }) => element), answer),
    draw(scene) {
      const row = scene.run.rows.get(trial);
      for (const { element, suits } of buttons) element.hidden = !row || !suits(row);
    },
  };
}
