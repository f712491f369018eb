// The controls that the table and all plots follow.

import { button, el, fillOptions, labelled, setText, setValue, showText } from "./dom.js";
import { counted, grouped } from "./format.js";
import { changeView, chooser, setting } from "./view.js";

const TYPING_PAUSE_MS = 150;

/**
 * A field that changes a setting once the typing pauses.
 * @param {"filter" | "top"} name
 * @param {Record<string, string>} attributes
 */
function typedSetting(name, attributes) {
  const input = el("input", { id: name, ...attributes });
  let timer = 0;
  input.oninput = () => {
    clearTimeout(timer);
    const { value } = input;
    timer = setTimeout(() => changeView({ [name]: value, at: "" }), TYPING_PAUSE_MS);
  };
  return input;
}

/**
 * How curves are drawn, in the overview and on a trial's page.
 * @returns {Panel}
 */
export function curveControls() {
  const across = chooser("x");
  const scale = chooser("scale");
  const past = chooser("history");
  const pastLabel = labelled("Clones show", past);
  return {
    element: el(
      "div",
      { class: "group" },
      labelled("Against", across),
      labelled("Scale", scale),
      pastLabel,
    ),
    draw({ run }) {
      fillOptions(
        across,
        [
          ["", "iteration"],
          ["time", "time"],
        ],
        setting("x"),
      );
      fillOptions(
        scale,
        [
          ["", "automatic"],
          ["linear", "linear"],
          ["log", "log"],
        ],
        setting("scale"),
      );
      fillOptions(
        past,
        [
          ["", "their ancestry"],
          ["own", "their own results"],
        ],
        setting("history"),
      );
      pastLabel.hidden = !run.links.size;
    },
  };
}

/** @returns {Panel} */
export function controlsPanel() {
  const filter = typedSetting("filter", {
    type: "search",
    placeholder: "lr < 1e-3   batch=512   failed",
    autocapitalize: "off",
    spellcheck: "false",
  });
  const top = typedSetting("top", { type: "number", min: "1", placeholder: "all" });
  const metric = chooser("metric", { mode: "" });
  const mode = chooser("mode");
  const curves = curveControls();
  const unpick = button("", () => changeView({ pick: "" }));
  const matches = el("span", { id: "matches", class: "note", "aria-live": "polite" });
  const problem = el("p", { id: "problem", class: "caution", role: "alert" });
  const fields = [
    labelled("Filter", filter),
    labelled("Top", top),
    labelled("Metric", metric),
    labelled("Better", mode),
  ];
  return {
    element: el("section", { id: "controls" }, ...fields, curves.element, unpick, matches, problem),
    draw(scene) {
      const { run, rows, picked } = scene;
      /** @type {Pairs} */
      const modes = [
        ["min", "lower"],
        ["max", "higher"],
      ];
      setValue(filter, setting("filter"));
      setValue(top, setting("top"));
      top.disabled = !scene.mode;
      fillOptions(
        metric,
        run.header.metrics.map((name) => [name, name]),
        scene.metric,
      );
      fillOptions(mode, scene.mode ? modes : [["", "unknown"], ...modes], scene.mode ?? "");
      curves.draw(scene);
      unpick.hidden = !picked.length;
      setText(unpick, `Unpick ${grouped(picked.length)}`);
      const isAll = rows.length === run.rows.size;
      showText(
        matches,
        isAll ? "" : `${grouped(rows.length)} of ${counted(run.rows.size, "trial")}`,
      );
      showText(problem, scene.problem);
    },
  };
}
