// A small line chart over steps. The pointer reads values off it.

import { figure, fill, h, svg, thousands } from "./dom.js";

const MAX_DOTS = 30;
const MARGIN = 0.08; // above and below the lines, as a share of their range

/** `lines` are lists of [step, value], in the order of the colours in the style sheet. */
export function chart(title, note, lines, lastStep, { fromZero } = {}) {
  const values = lines.flat().map(([, value]) => value);
  const [low, high] = [fromZero ? 0 : Math.min(...values), Math.max(...values)];
  const span = high - low;
  const x = (step) => (100 * step) / Math.max(1, lastStep);
  const y = (value) =>
    span ? (100 * (high + MARGIN * span - value)) / (span * (1 + 2 * MARGIN)) : 50;
  const path = (points, join) => points.map(([step, value]) => join(`${x(step)} ${y(value)}`));

  const cursor = svg("line", { class: "cursor", y1: 0, y2: 100 });
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
    [low, high].map((value) => svg("line", { class: "rule", x2: 100, y1: y(value), y2: y(value) })),
    cursor,
    lines.map((points, index) =>
      svg(
        "g",
        { class: `series-${index}` },
        svg("polyline", { points: path(points, String).join(" ") }),
        points.length <= MAX_DOTS && svg("path", { d: path(points, (at) => `M${at}h0`).join("") }),
      ),
    ),
  );
  const readout = h("span", { class: "readout" });
  const footer = h("p", { class: "muted" });

  function read(step, isPointed) {
    const distance = (point) => Math.abs(point[0] - step);
    const nearest = lines.map((line) =>
      line.reduce((a, b) => (distance(b) <= distance(a) ? b : a)),
    );
    const text = ([, value], index) => h("b", { class: `series-${index}` }, figure(value));
    fill(readout, nearest.map(text));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(nearest[0][0]));
    footer.textContent = isPointed ? `Step ${thousands(nearest[0][0])}` : note;
  }
  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    read(((clientX - left) / width) * lastStep, true);
  });
  plot.addEventListener("pointerleave", () => read(lastStep, false));
  read(lastStep, false);

  const labels = (span ? [high, low] : [high]).map((value) => h("span", {}, figure(value)));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, title, readout),
    h("div", { class: "plot" }, h("div", { class: "axis" }, labels), plot),
    footer,
  );
}
