// A small line chart over steps. The pointer reads values off it, also while it is redrawn.

import { figure, fill, h, range, svg, thousands } from "./dom.js";

const MAX_DOTS = 30;
const MAX_TICKS = 4;
const MARGIN = 0.08; // above and below the lines, as a share of their range

/**
 * Draw it with `update({ title, note, lines, lastStep, marks })`. A line is a list of
 * [step, value]. Without a pointer, the readout shows each line's mark (null for none), or its end.
 */
export function chart({ fromZero } = {}) {
  const cursor = svg("line", { class: "cursor", y1: 0, y2: 100 });
  const drawing = svg("g");
  const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  const plot = svg("svg", box, cursor, drawing);
  const [caption, readout] = [h("span"), h("span", { class: "readout" })];
  const [axis, steps] = [h("div", { class: "axis" }), h("div", { class: "steps" })];
  const footer = h("p", { class: "muted" });
  let shown = null;
  let pointer = null; // from 0 at the left to 1 at the right

  function read() {
    const { lines, lastStep, marks } = shown;
    const points = lines.map((line, index) =>
      pointer != null ? nearest(line, pointer * lastStep) : marks ? marks[index] : line.at(-1),
    );
    fill(readout, points.map(reading));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, 100 * pointer);
  }
  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = (clientX - left) / width;
    read();
  });
  plot.addEventListener("pointerleave", () => ((pointer = null), read()));

  function update(latest) {
    const { title, note, lines, lastStep, marks } = (shown = latest);
    const points = [...lines.flat(), ...(marks ?? []).filter(Boolean)];
    const values = points.map(([, value]) => value);
    const [low, high] = [fromZero ? 0 : Math.min(...values), Math.max(...values)];
    const span = high - low;
    const x = (step) => (100 * step) / Math.max(1, lastStep);
    const y = (value) =>
      span ? (100 * (high + MARGIN * span - value)) / (span * (1 + 2 * MARGIN)) : 50;
    const at = ([step, value]) => `${x(step)} ${y(value)}`;
    const dots = (line, kind) => svg("path", { class: kind, d: `M${line.map(at).join("h0M")}h0` });
    const rule = (value) => svg("line", { class: "rule", x2: 100, y1: y(value), y2: y(value) });
    const series = (line, index) =>
      svg(
        "g",
        { class: `series-${index}` },
        svg("polyline", { points: line.map(at).join(" ") }),
        line.length > 0 && line.length <= MAX_DOTS && dots(line),
        marks?.[index] && dots([marks[index]], "mark"),
      );
    const tick = (step) => {
      const label = h("span", {}, step.toLocaleString("en", { notation: "compact" }));
      label.style.left = `${x(step)}%`;
      return label;
    };
    const labels = (span ? [high, low] : [high]).map((value) => h("span", {}, figure(value)));
    fill(drawing, [low, high].map(rule), lines.map(series));
    fill(axis, labels);
    fill(steps, ticks(lastStep).map(tick));
    caption.textContent = plot.ariaLabel = title;
    footer.textContent = note;
    read();
  }

  const body = h("div", { class: "plot" }, axis, plot, h("span", {}, "Step"), steps);
  const element = h("figure", { class: "chart" }, h("figcaption", {}, caption, readout));
  element.append(body, footer);
  return { element, update };
}

function nearest(line, step) {
  const distance = (point) => Math.abs(point[0] - step);
  return line.toSorted((a, b) => distance(a) - distance(b))[0];
}

/** Each value has its own step, since two runs need not have reached the same ones. */
function reading(point, index) {
  const parts = point
    ? [h("b", {}, figure(point[1])), ` at step ${thousands(point[0])}`]
    : h("b", {}, "not scored");
  return h("span", { class: `series-${index}` }, parts);
}

/** Round steps from 0, at 1, 2 or 5 times a power of ten. */
function ticks(lastStep) {
  const least = Math.max(1, lastStep / MAX_TICKS);
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  return range(Math.floor(lastStep / gap) + 1).map((index) => index * gap);
}
