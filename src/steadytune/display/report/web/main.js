// Shows the page that the address names, and keeps it up to date.
//
// Data: `source` answers questions, `run` keeps the answers, and `view` holds the reader's choices.
//   `scene` applies those to the run, with `filter`.
// Pages: `pages` has the overview and a trial's page, and `runs` lays several runs side by side.
// Panels: `header`, `controls`, `steering`, `scores`, `parameters`, `history`, `table`, `trial` and
//   `log`. Each is built once, and then drawn again from each new scene.
// Drawing: `plot`, with `scales` and `marks`. `dom` and `format` serve all.
//
// page.py joins the modules into one scope, so no two of them may declare the same name.

import { el, fill, showText } from "./dom.js";
import { dateOf } from "./format.js";
import { overviewPage, trialPage } from "./pages.js";
import { tooltip } from "./plot.js";
import { Run } from "./run.js";
import { runsPage } from "./runs.js";
import { ask, content } from "./source.js";
import { linkTo, setting } from "./view.js";

const RETRY_MS = 1000;

class App {
  #nav = el("nav");
  #trouble = el("p", { id: "trouble", class: "caution", role: "alert", hidden: "" });
  #holder = el("div", {}, el("p", { class: "note waiting" }, "Reading the run…"));
  /** @type {Answers["runs"] | undefined} */
  #site;
  /** @type {Run | undefined} */
  #run;
  /** @type {import("./pages.js").Page | undefined} */
  #page;
  #pageName = "";
  #isDrawDue = false;
  #wake = () => {};

  constructor() {
    document.body.append(this.#nav, this.#trouble, this.#holder, tooltip);
    addEventListener("hashchange", () => {
      this.#drawSoon();
      if (this.#wantedPage() !== this.#pageName) this.#wake();
    });
    addEventListener("resize", () => this.#drawSoon());
    addEventListener("scroll", () => (tooltip.hidden = true));
    document.addEventListener("visibilitychange", () => this.#wake());
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#drawSoon();
  }

  /** Polls for as long as the page is open. A hidden tab asks nothing. */
  async follow() {
    for (;;) {
      const woken = new Promise((resolve) => (this.#wake = () => resolve(undefined)));
      try {
        if (!document.hidden || !this.#page) await this.#poll();
        if (!this.#trouble.hidden) this.#drawSoon(); // so that what failed is asked for again
        showText(this.#trouble, "");
      } catch (error) {
        showText(this.#trouble, /** @type {Error} */ (error).message);
      }
      if (!content) {
        const timer = setTimeout(this.#wake, this.#page?.intervalMs ?? RETRY_MS);
        woken.then(() => clearTimeout(timer));
      }
      await woken;
    }
  }

  /** The key of the run to show, or "" for the page of all runs. */
  #wantedRun() {
    return setting("page") === "runs" && !content
      ? ""
      : setting("run") || (this.#site?.first ?? "");
  }

  #wantedPage() {
    return JSON.stringify([this.#wantedRun(), setting("trial"), this.#run?.epoch]);
  }

  async #poll() {
    this.#site ??= await ask("runs");
    const key = this.#wantedRun();
    if (key) await this.#catchUp(key);
    if (key !== this.#wantedRun()) return; // The reader has moved on meanwhile.
    if (this.#wantedPage() !== this.#pageName) this.#open(key, this.#site);
    await this.#page?.poll();
  }

  /** @param {string} key */
  async #catchUp(key) {
    const run = this.#run?.key === key ? this.#run : undefined;
    if (run && content) return;
    const changes = await ask("changes", { run: key, epoch: run?.epoch, version: run?.version });
    if (run?.epoch !== changes.epoch) {
      this.#run = new Run(key, changes, (error) =>
        error ? showText(this.#trouble, error.message) : this.#drawSoon(),
      );
      return;
    }
    const stampOf = (/** @type {Pick<Changes, "version" | "header">} */ { version, header }) =>
      JSON.stringify([version, { ...header, detail: "" }]);
    if (stampOf(changes) !== stampOf(run)) this.#drawSoon();
    run.apply(changes);
  }

  /**
   * @param {string} key
   * @param {Answers["runs"]} site
   */
  #open(key, site) {
    const run = key ? this.#run : undefined;
    const trial = setting("trial");
    if (!run) this.#page = runsPage(() => this.#drawSoon());
    else if (trial) this.#page = trialPage(run, Number(trial), site.steerable);
    else this.#page = overviewPage(run, site.steerable);
    this.#pageName = this.#wantedPage();
    this.#holder.replaceChildren(this.#page.element);
    tooltip.hidden = true;
    scrollTo(0, 0);
    fill(this.#nav, this.#pageName, () => {
      const kind = content ? `report, written ${dateOf(content.written)}` : "dashboard";
      const parts = [el("span", {}, el("b", {}, "steadytune"), ` ${kind}`)];
      if (run && !content) parts.push(el("a", { href: "#page=runs" }, "All runs"));
      if (run && trial) parts.push(linkTo(`Overview of ${run.header.name}`, { trial: "" }));
      return parts;
    });
    this.#drawSoon();
  }

  /** Draws once before the next frame, however often it is called until then. */
  #drawSoon() {
    document.body.dataset.drawn = "false";
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    requestAnimationFrame(() => {
      this.#isDrawDue = false;
      if (!this.#page || this.#wantedPage() !== this.#pageName) return;
      const began = performance.now();
      this.#page.draw();
      // Tests and the benchmark read these.
      document.body.dataset.drawn = String(!this.#page.isLoading());
      document.body.dataset.drawMs = String(performance.now() - began);
    });
  }
}

new App().follow();
