// The top of the overview: whether the run is alive, how far it is, what is best, and whether that
// still improves.

import { el, fill, fillPairs, setText, showText } from "./dom.js";
import { brief, counted, duration, exact, grouped } from "./format.js";
import { trialLink } from "./view.js";

/** @param {Header} header */
export function phaseBadge(header) {
  return el("span", { class: "badge", "data-phase": header.phase }, header.phase);
}

/** @param {Header} header */
export function endedIn(header) {
  return (header.counts.TERMINATED ?? 0) + (header.counts.ERROR ?? 0);
}

/**
 * What share of the run is done, by its trials or its time, whichever will end it first.
 * @param {Header} header
 */
function progressOf(header) {
  const { planned, budget, elapsed } = header;
  const parts = [];
  if (planned) parts.push(`${grouped(endedIn(header))} of ${counted(planned, "trial")} ended`);
  if (budget) parts.push(`${duration(elapsed)} of ${duration(budget)} used`);
  const share = Math.max(planned ? endedIn(header) / planned : 0, budget ? elapsed / budget : 0);
  return { share, text: parts.join(", ") };
}

/**
 * @param {import("./run.js").Run} run
 * @param {Row} best
 */
function trendOf(run, best) {
  if (best.status === "RUNNING") return "The best trial is still training.";
  let since = 0;
  for (const row of run.rows.values()) {
    if (row.at > best.at && (row.status === "TERMINATED" || row.status === "ERROR")) since++;
  }
  if (!since) return `Found after ${duration(best.at)}, by the latest trial to end.`;
  const lull = duration(run.header.elapsed - best.at);
  return `Found after ${duration(best.at)}. No better in the ${lull} and ${counted(since, "trial")} since.`;
}

/** @returns {Panel} */
function bestCard() {
  const goal = el("p", { id: "goal", class: "note" });
  const score = el("p", { id: "score" });
  const winner = el("p", { id: "winner" });
  const trend = el("p", { id: "trend", class: "note" });
  const config = el("dl", { id: "config" });
  const element = el("section", { id: "best" }, el("div", {}, goal, score, winner, trend), config);
  return {
    element,
    draw({ run }) {
      const { best, mode, metric } = run.header;
      const row = best && run.rows.get(best.trial);
      element.hidden = !row;
      if (!row) return;
      setText(goal, `${mode === "min" ? "Lowest" : "Highest"} ${metric}`);
      setText(score, brief(best.score));
      score.title = exact(best.score);
      const status = row.status === "TERMINATED" ? "" : `, ${row.status}`;
      fill(winner, [row.key, status], () => [trialLink(row), status]);
      setText(trend, trendOf(run, row));
      fillPairs(config, best.config);
    },
  };
}

/** The line on how the driver fares. It changes with the clock, even while the run does not. */
export function lifeLine() {
  const badge = el("span", { id: "phase" });
  const detail = el("span", { class: "note" });
  return {
    element: el("p", { class: "life" }, badge, detail),
    /** @param {Header} header */
    update(header) {
      fill(badge, header.phase, () => [phaseBadge(header)]);
      setText(detail, header.detail.slice(header.phase.length).replace(/^: /, ""));
    },
  };
}

/**
 * @param {HTMLElement} life
 * @returns {Panel}
 */
export function headerPanel(life) {
  const name = el("h1");
  const facts = el("p", { id: "facts", class: "note" });
  const tiles = el("div", { id: "tiles" });
  const bar = el("progress", { "aria-label": "Progress" });
  const done = el("span", { class: "note" });
  const progress = el("p", { id: "done" }, bar, done);
  const notice = el("p", { id: "notice", class: "caution" });
  const best = bestCard();
  const about = el("div", {}, name, life, facts, tiles, progress);
  return {
    element: el("header", {}, about, best.element, notice),
    draw(scene) {
      const { header } = scene.run;
      const { share, text } = progressOf(header);
      setText(name, header.name);
      setText(facts, header.facts.join(" · "));
      fill(tiles, header.tiles, () =>
        header.tiles.map(([caption, figure]) =>
          el(
            "div",
            { "data-tile": caption },
            el("b", {}, figure),
            el("span", { class: "note" }, caption),
          ),
        ),
      );
      progress.hidden = !text;
      bar.value = share;
      setText(done, text);
      showText(notice, header.notice);
      best.draw(scene);
    },
  };
}
