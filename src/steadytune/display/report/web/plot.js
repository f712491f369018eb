// One plot. Marks go on a canvas, which stays quick with thousands. Labels are HTML, so that long
// ones wrap. A mouse drags to zoom, and a finger always scrolls the page.

import { button, el, fill, section, setText, showText } from "./dom.js";
import { markAt, paintMark } from "./marks.js";
import { Scale } from "./scales.js";
import { togglePick } from "./view.js";

const USUAL_HEIGHT = 280;
const LABEL_FONT = "11px system-ui, sans-serif"; // as page.css has it
const LEAST_DRAG = 6; // pixels. Anything less is a click.

export const tooltip = el("div", { id: "tip", role: "tooltip", hidden: "" });

/** @param {Axis} axis */
function axisTitle(axis) {
  return axis.title + (axis.log ? " (log scale)" : "");
}

/**
 * @param {Tick} tick
 * @param {string} className
 * @param {number} left
 * @param {number} top
 */
function tickLabel(tick, className, left, top) {
  const style = `left: ${left}px; top: ${top}px`;
  return el("span", { class: className, style, title: tick.whole ?? tick.text }, tick.text);
}

export class Plot {
  #canvas = el("canvas", { role: "img" });
  #pen = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #labels = el("div", { class: "labels" });
  #dragBox = el("div", { class: "drag", hidden: "" });
  #area = el("div", { class: "area" }, this.#canvas, this.#labels, this.#dragBox);
  #xTitle = el("p", { class: "x-title" });
  #yTitle = el("p", { class: "y-title" });
  #legend = el("p", { class: "legend" });
  #zoomOut = button("Zoom out", () => this.#zoomTo(undefined));
  #tools = el(
    "span",
    { class: "tools" },
    this.#zoomOut,
    button("PNG", () => this.#save()),
  );
  element = el(
    "div",
    { class: "plot" },
    el("div", { class: "top" }, this.#yTitle, this.#tools),
    this.#area,
    this.#xTitle,
    this.#legend,
  );

  /** @type {Figure} */
  #figure = { x: { title: "" }, y: { title: "" }, marks: [] };
  #x = new Scale(this.#figure.x, []);
  #y = new Scale(this.#figure.y, []);
  /** @type {{ x: [number, number], y: [number, number] } | undefined} */
  #zoom;
  /** @type {{ xs: number[], ys: number[] }} */
  #grid = { xs: [], ys: [] };
  /** @type {import("./marks.js").Placed[]} */
  #placed = [];
  /** @type {import("./marks.js").Placed | undefined} */
  #hovered;
  /** @type {PointerEvent | undefined} */
  #dragStart;

  constructor() {
    const canvas = this.#canvas;
    canvas.onpointerdown = (event) => this.#press(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = (event) => this.#release(event);
    canvas.onpointercancel = () => this.#endDrag();
    canvas.onpointerleave = (event) => event.pointerType === "mouse" && this.#hover(undefined);
    canvas.ondblclick = () => this.#zoomTo(undefined);
  }

  /** @param {Figure} figure */
  draw(figure) {
    const titlesOf = (/** @type {Figure} */ each) => [each.x, each.y].map(axisTitle).join(" by ");
    if (titlesOf(figure) !== titlesOf(this.#figure)) this.#zoom = undefined;
    this.#figure = figure;
    this.#canvas.setAttribute(
      "aria-label",
      `${axisTitle(figure.y)} against ${axisTitle(figure.x)}`,
    );
    setText(this.#xTitle, axisTitle(figure.x));
    setText(this.#yTitle, axisTitle(figure.y));
    this.#zoomOut.hidden = !this.#zoom;
    const legend = figure.legend ?? [];
    fill(this.#legend, legend, () =>
      legend.map(([text, color]) => el("span", { style: `--swatch: var(${color})` }, text)),
    );
    this.#arrange();
    this.#placed = figure.marks.map((mark) => ({
      mark,
      xs: mark.xs.map((value) => this.#x.pixelOf(value)),
      ys: mark.ys.map((value) => this.#y.pixelOf(value)),
    }));
    this.#paint();
  }

  /** Sizes the canvas, and fits the scales between margins that hold their labels whole. */
  #arrange() {
    const { x, y, marks, labels = [], height = USUAL_HEIGHT } = this.#figure;
    const width = this.#area.clientWidth;
    this.#area.style.height = `${height}px`;
    this.#canvas.width = Math.round(width * devicePixelRatio);
    this.#canvas.height = Math.round(height * devicePixelRatio);
    this.#pen.scale(devicePixelRatio, devicePixelRatio);
    this.#pen.font = LABEL_FONT;
    this.#x = new Scale(
      x,
      marks.flatMap((mark) => mark.xs),
      this.#zoom?.x,
    );
    this.#y = new Scale(
      y,
      marks.flatMap((mark) => mark.ys),
      this.#zoom?.y,
    );

    const widthOf = (/** @type {Tick} */ tick) => this.#pen.measureText(tick.text).width;
    const yTicks = this.#y.ticks(Math.floor(height / 36));
    const left = yTicks.length ? Math.max(...yTicks.map(widthOf)) + 10 : 0;
    const xTicks = this.#x.ticks(Math.floor((width - left) / 70));
    this.#x.start = left;
    this.#x.end = width - 4;
    // Each label goes in the first of a few rows in which it touches no other.
    const rowEnds = [-Infinity, -Infinity, -Infinity];
    const xLabels = xTicks.flatMap((tick) => {
      const half = widthOf(tick) / 2 + 1;
      const centre = Math.max(Math.min(this.#x.pixelOf(tick.value), width - half), half);
      const row = rowEnds.findIndex((end) => end + 6 < centre - half);
      if (row < 0) return [];
      rowEnds[row] = centre + half;
      return [{ tick, centre, row }];
    });
    const bottom = height - 6 - 14 * rowEnds.filter(Number.isFinite).length;
    [this.#y.start, this.#y.end] = y.reversed ? [6, bottom] : [bottom, 6];

    this.#grid = {
      xs: xTicks.map((tick) => this.#x.pixelOf(tick.value)),
      ys: yTicks.map((tick) => this.#y.pixelOf(tick.value)),
    };
    this.#labels.replaceChildren(
      ...xLabels.map(({ tick, centre, row }) =>
        tickLabel(tick, "x", centre, bottom + 4 + 14 * row),
      ),
      ...yTicks.map((tick) => tickLabel(tick, "y", left - 6, this.#y.pixelOf(tick.value))),
      ...labels.map((each) =>
        tickLabel(each, "inner", this.#x.pixelOf(each.x) + 3, this.#y.pixelOf(each.value)),
      ),
    );
  }

  #paint() {
    const pen = this.#pen;
    const style = getComputedStyle(this.element);
    const names = new Set(["--card", "--grid", ...this.#placed.map(({ mark }) => mark.color)]);
    const colors = Object.fromEntries(
      [...names].map((name) => [name, style.getPropertyValue(name)]),
    );
    const left = this.#x.start;
    const width = this.#x.end - left;
    const top = Math.min(this.#y.start, this.#y.end);
    const height = Math.abs(this.#y.end - this.#y.start);
    pen.save();
    pen.fillStyle = colors["--card"];
    pen.fillRect(0, 0, this.#area.clientWidth, this.#area.clientHeight);
    pen.fillStyle = colors["--grid"];
    for (const x of this.#grid.xs) pen.fillRect(Math.round(x), top, 1, height);
    for (const y of this.#grid.ys) pen.fillRect(left, Math.round(y), width, 1);
    pen.beginPath();
    pen.rect(left - 4, top - 4, width + 8, height + 8);
    pen.clip();
    pen.lineJoin = "round";
    for (const placed of this.#placed) paintMark(pen, placed, colors[placed.mark.color], false);
    const hovered = this.#placed.find((placed) => placed === this.#hovered);
    if (hovered) paintMark(pen, hovered, colors[hovered.mark.color], true);
    pen.restore();
  }

  /** @param {PointerEvent} event */
  #pixelsOf(event) {
    const box = this.#canvas.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  /**
   * Shows the tip of the mark at the pointer, and returns that mark.
   * @param {PointerEvent | undefined} event
   */
  #hover(event) {
    const at = event && this.#pixelsOf(event);
    const hit = at && markAt(this.#placed, at.x, at.y);
    if (hit?.placed !== this.#hovered) {
      this.#hovered = hit?.placed;
      this.#paint();
    }
    tooltip.hidden = !hit;
    if (!hit || !event) return undefined;
    const lines = hit.placed.mark.tip?.(hit.point) ?? [];
    fill(tooltip, lines, () => lines.filter(Boolean).map((line) => el("p", {}, line)));
    const page = document.documentElement;
    const fitsBelow = event.clientY + 16 + tooltip.offsetHeight < page.clientHeight;
    const top = fitsBelow ? event.clientY + 16 : event.clientY - 16 - tooltip.offsetHeight;
    const left = Math.min(event.clientX + 12, page.clientWidth - tooltip.offsetWidth - 4);
    tooltip.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
    return hit.placed.mark;
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.pointerType !== "mouse" || event.button !== 0) return;
    this.#dragStart = event;
    this.#canvas.setPointerCapture(event.pointerId);
  }

  /**
   * The box from where the mouse was pressed to where it is, if that is more than a click.
   * @param {PointerEvent} event
   */
  #dragged(event) {
    const from = this.#pixelsOf(this.#dragStart ?? event);
    const to = this.#pixelsOf(event);
    const width = Math.abs(to.x - from.x);
    const height = Math.abs(to.y - from.y);
    if (Math.max(width, height) < LEAST_DRAG) return undefined;
    return new DOMRect(Math.min(from.x, to.x), Math.min(from.y, to.y), width, height);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (event.pointerType !== "mouse") return;
    const box = this.#dragged(event);
    this.#hover(box ? undefined : event);
    this.#dragBox.hidden = !box;
    if (!box) return;
    this.#dragBox.style.cssText = `left: ${box.x}px; top: ${box.y}px; width: ${box.width}px; height: ${box.height}px`;
  }

  /** @param {PointerEvent} event */
  #release(event) {
    const box = this.#dragged(event);
    this.#endDrag();
    if (box) {
      this.#zoomTo({
        x: rangeOf(this.#x, box.left, box.right),
        y: rangeOf(this.#y, box.top, box.bottom),
      });
    } else if (event.button === 0) {
      const trial = this.#hover(event)?.trial;
      if (trial !== undefined) togglePick(trial);
    }
  }

  #endDrag() {
    this.#dragStart = undefined;
    this.#dragBox.hidden = true;
  }

  /** @param {{ x: [number, number], y: [number, number] } | undefined} zoom */
  #zoomTo(zoom) {
    this.#zoom = zoom;
    this.draw(this.#figure);
  }

  /** Downloads the plot as a picture, with its labels where the page has them. */
  #save() {
    const frame = this.element.getBoundingClientRect();
    const picture = el("canvas", {
      width: String(2 * frame.width),
      height: String(2 * frame.height),
    });
    const pen = /** @type {CanvasRenderingContext2D} */ (picture.getContext("2d"));
    const style = getComputedStyle(this.element);
    pen.setTransform(2, 0, 0, 2, -2 * frame.x, -2 * frame.y);
    pen.fillStyle = style.getPropertyValue("--card");
    pen.fillRect(frame.x, frame.y, frame.width, frame.height);
    const area = this.#canvas.getBoundingClientRect();
    pen.drawImage(this.#canvas, area.x, area.y, area.width, area.height);
    pen.font = LABEL_FONT;
    pen.textBaseline = "top";
    const range = document.createRange();
    for (const label of [
      this.#xTitle,
      this.#yTitle,
      ...this.#labels.children,
      ...this.#legend.children,
    ]) {
      range.selectNodeContents(label);
      const box = range.getBoundingClientRect();
      pen.fillStyle = getComputedStyle(label).getPropertyValue("--swatch") || style.color;
      pen.fillText(label.textContent ?? "", box.x, box.y + 2);
    }
    el("a", {
      href: picture.toDataURL(),
      download: `${this.element.closest("section")?.id}.png`,
    }).click();
  }
}

/**
 * The values between two pixels. A drag along the other axis leaves this one as it is.
 * @param {Scale} scale
 * @param {number} from
 * @param {number} to
 * @returns {[number, number]}
 */
function rangeOf(scale, from, to) {
  const pixels = to - from < LEAST_DRAG ? [scale.start, scale.end] : [from, to];
  const [one, other] = pixels.map((pixel) => scale.valueAt(pixel));
  return one < other ? [one, other] : [other, one];
}

/**
 * A panel with one plot. It is hidden while `figureOf` has nothing to show.
 * @param {string} id
 * @param {string} title
 * @param {(scene: Scene) => (Figure & { note: string }) | undefined} figureOf
 * @returns {Panel}
 */
export function plotPanel(id, title, figureOf) {
  const note = el("p", { class: "note" });
  const plot = new Plot();
  const element = section(id, title, note, plot.element);
  return {
    element,
    draw(scene) {
      const figure = figureOf(scene);
      element.hidden = !figure;
      if (!figure) return;
      showText(note, figure.note);
      plot.draw(figure);
    },
  };
}

/**
 * Draws each figure in a plot of its own, and keeps those plots for the next time.
 * @param {HTMLElement} parent
 * @param {Plot[]} plots
 * @param {Figure[]} figures
 */
export function drawSeveral(parent, plots, figures) {
  while (plots.length < figures.length) plots.push(new Plot());
  for (const plot of plots.splice(figures.length)) plot.element.remove();
  parent.append(...plots.map((plot) => plot.element).filter((element) => !element.parentNode));
  for (const [place, figure] of figures.entries()) plots[place].draw(figure);
}
