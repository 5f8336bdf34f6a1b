// One run: its previews through time, its curves and its warnings, all kept current.

import { get, url, watch } from "../api.js";
import { chart } from "../chart.js";
import { commandBar, slider } from "../controls.js";
import { button, empty, fill, h, thousands } from "../dom.js";
import { address, href, push, replace } from "../router.js";
import { badge, position, progress, timeLeft } from "./runs.js";

const CURVES = [
  ["coverage", "Coverage", "The share of the data with a sample nearby.", { fromZero: true }],
  ["generator_loss", "Generator loss", "It says little about quality."],
  ["discriminator_loss", "Discriminator loss", "Near 0, the discriminator has won."],
  ["aug_prob", "Augmentation", "The probability of each augmentation.", { fromZero: true }],
  ["images_per_second", "Speed", "Images a second.", { fromZero: true }],
];

export default async function runScreen(root, signal) {
  const name = address.params.run;
  const explore = h("a", { class: "button primary" });
  const compare = h("a", { class: "button", href: href("compare", { a: name }) }, "Compare");
  const [state, facts, notices, curves, commands] = [
    "",
    "facts",
    "notices",
    "curves",
    "commands",
  ].map((kind) => h("div", { class: kind }));
  const previews = previewScrubber(name);
  let run = null;
  let checkpoint = null;
  // Loading a model takes a second or two, so it starts as soon as the user heads for it.
  const preload = () => get("model", { run: name, checkpoint }).catch(() => {});
  for (const type of ["pointerenter", "focus"]) explore.addEventListener(type, preload);

  function showPosition() {
    checkpoint = previews.update(run);
    explore.hidden = checkpoint == null;
    explore.href = href("explore", { run: name, checkpoint });
    explore.textContent = `Explore checkpoint ${checkpoint}`;
  }

  function render(latest) {
    const before = run;
    const hasChanged = (key) => JSON.stringify(before?.[key]) !== JSON.stringify(latest[key]);
    run = latest;
    fill(state, badge(run));
    const speed = run.images_per_second && `${run.images_per_second.toFixed(1)} images/s`;
    const words = [position(run), timeLeft(run), speed, ...run.facts].filter(Boolean);
    fill(
      facts,
      h("p", { class: "muted" }, words.join(" · ")),
      run.state === "training" && progress(run),
    );
    fill(
      notices,
      run.warnings.map(({ message, suggestion }) =>
        h("div", { class: "notice" }, h("b", {}, message), h("p", {}, suggestion)),
      ),
    );
    if (["curves", "headline"].some(hasChanged)) {
      fill(curves, h("h2", {}, run.headline), h("div", { class: "charts" }, charts(run)));
    }
    if (hasChanged("commands")) {
      const bars = Object.entries(run.commands).map(([purpose, text]) => commandBar(text, purpose));
      fill(
        commands,
        bars.map((bar) => bar.element),
      );
    }
    showPosition();
  }

  function showFailure(error) {
    fill(
      notices,
      h("div", { class: "notice", role: "alert" }, h("p", { class: "message" }, error.message)),
    );
  }

  await watch("run", { run: name }, signal, render, showFailure);
  fill(
    root,
    h("div", { class: "heading" }, h("h1", {}, name), state, compare, explore),
    facts,
    notices,
    h("div", { class: "columns" }, previews.element, h("div", {}, curves, commands)),
  );
  return () => address.params.run === name && (showPosition(), true);
}

function charts(run) {
  const score = ["fd", `Score (${run.score?.label})`, "Distance from the data. Lower is better."];
  const shown = [score, ...CURVES].filter(([key]) => run.curves[key]?.length);
  const lastStep = Math.max(...shown.map(([key]) => run.curves[key].at(-1)[0]));
  if (!shown.length)
    return h("p", { class: "muted" }, "Curves appear once the run has logged a step.");
  return shown.map(([key, title, note, options]) =>
    chart(title, note, [run.curves[key]], lastStep, options),
  );
}

/** The run's grids, on a slider. At its right end it follows the run. */
function previewScrubber(name) {
  let frames = [];
  const image = h("img", { alt: "Samples" });
  const view = h("div", { class: "preview" });
  const none = empty("No previews yet", h("p", {}, "They appear here as the run trains."));
  const format = (index) => {
    const { step, checkpoint } = frames[index];
    return `Step ${thousands(step)}${checkpoint == null ? "" : ` · checkpoint ${checkpoint}`}`;
  };
  const scrubber = slider("Time", { min: 0, step: 1, format }, (index) =>
    replace({ step: index === frames.length - 1 ? null : frames[index].step, reals: null }),
  );
  const toggleReals = () => push({ reals: address.params.reals ? null : 1 });
  const reals = button({}, toggleReals, "Real pictures");
  const controls = h("div", { class: "row" }, scrubber.element, reals);

  return {
    element: h("section", { class: "previews" }, controls, view),
    /** Returns the newest checkpoint that the shown step has reached. */
    update(run) {
      frames = run.frames;
      const wanted = Number(address.params.step ?? Infinity);
      controls.hidden = !frames.length;
      const content = frames.length ? image : none;
      if (view.firstChild !== content) fill(view, content);
      if (frames.length) {
        const index = Math.max(
          0,
          frames.findLastIndex(({ step }) => step <= wanted),
        );
        const { step, v } = frames[index];
        const showsReals = Boolean(address.params.reals && run.has_reals);
        const source = url(
          showsReals ? "reals" : "grid",
          showsReals ? { run: name } : { run: name, step, v },
        );
        if (source !== image.getAttribute("src")) image.src = source;
        view.classList.toggle("pixelated", run.pixel_art);
        reals.hidden = !run.has_reals;
        reals.ariaPressed = String(showsReals);
        scrubber.input.max = frames.length - 1;
        scrubber.set(index);
      }
      return (run.checkpoints.findLast(({ step }) => step <= wanted) ?? run.checkpoints[0])?.number;
    },
  };
}
