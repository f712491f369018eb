// Paints marks on a canvas, and finds the one under the pointer.

const REACH = 14; // how many pixels away the pointer may be

/**
 * A mark with the pixels of its points. Those of a gap are not finite.
 * @typedef {{ mark: Mark, xs: number[], ys: number[] }} Placed
 * @typedef {{ placed: Placed, point: number }} Hit
 */

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Placed} placed
 * @param {string} color
 * @param {boolean} isHovered
 */
export function paintMark(pen, { mark, xs, ys }, color, isHovered) {
  const width = mark.width + (isHovered ? 2 : 0);
  const exists = (/** @type {number} */ point) => Number.isFinite(xs[point] + ys[point]);
  pen.strokeStyle = color;
  pen.fillStyle = color;
  pen.globalAlpha = isHovered ? 1 : (mark.alpha ?? 1);
  pen.lineWidth = mark.kind === "cross" ? 2 : width;
  pen.setLineDash(mark.kind === "dashes" ? [3, 4] : []);
  pen.beginPath();
  for (const [point, x] of xs.entries()) {
    const y = ys[point];
    if (!exists(point)) continue;
    if (mark.kind === "dot") {
      pen.moveTo(x, y);
      pen.arc(x, y, width, 0, 2 * Math.PI);
    } else if (mark.kind === "cross") {
      for (const side of [-width, width]) {
        pen.moveTo(x - side, y - width);
        pen.lineTo(x + side, y + width);
      }
    } else if (exists(point - 1)) {
      pen.lineTo(x, y);
    } else if (
      exists(point + 1) &&
      Math.hypot(xs[point + 1] - x, ys[point + 1] - y) + xs.length > 4
    ) {
      pen.moveTo(x, y);
    } else {
      // A lone point, or the briefest attempt, would otherwise not show.
      pen.fillRect(x - 1.5, y - Math.max(width, 3) / 2, 3, Math.max(width, 3));
      pen.moveTo(x, y);
    }
  }
  if (mark.kind === "arrow") addArrowhead(pen, xs, ys);
  if (mark.kind === "dot") pen.fill();
  else pen.stroke();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number[]} xs
 * @param {number[]} ys
 */
function addArrowhead(pen, [fromX, x], [fromY, y]) {
  const back = Math.atan2(fromY - y, fromX - x);
  for (const angle of [back - 0.45, back + 0.45]) {
    pen.moveTo(x, y);
    pen.lineTo(x + 8 * Math.cos(angle), y + 8 * Math.sin(angle));
  }
}

/**
 * The nearest mark that has a tip, and its nearest point. A line counts along its whole length,
 * not only at its points. Of marks that are equally near, the one on top wins.
 * @param {Placed[]} all
 * @param {number} x
 * @param {number} y
 * @returns {Hit | undefined}
 */
export function markAt(all, x, y) {
  let least = REACH;
  let hit;
  for (const placed of all.filter((each) => each.mark.tip)) {
    const { xs, ys } = placed;
    const isLine = placed.mark.kind !== "dot" && placed.mark.kind !== "cross";
    for (let point = 0; point < xs.length; point++) {
      const next = isLine && Number.isFinite(xs[point + 1] + ys[point + 1]) ? point + 1 : point;
      const across = xs[next] - xs[point];
      const down = ys[next] - ys[point];
      const along = ((x - xs[point]) * across + (y - ys[point]) * down) / (across ** 2 + down ** 2);
      const share = Math.min(Math.max(along || 0, 0), 1);
      const distance = Math.hypot(xs[point] + share * across - x, ys[point] + share * down - y);
      if (distance <= least) {
        least = distance;
        hit = { placed, point: share > 0.5 ? next : point };
      }
    }
  }
  return hit;
}
