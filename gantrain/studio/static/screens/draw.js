// A guided model's canvas: draw or drop a guide, and see the results of a few seeds change.

import { get, newestOnly, send } from "../api.js";
import { seedControls, select, slider } from "../controls.js";
import { button, fill, h, icon, toast } from "../dom.js";
import { fileChooser } from "../photos.js";
import { frame } from "../pictures.js";
import { address, href, push } from "../router.js";
import { firstSeed } from "../spec.js";

const UNDO_STEPS = 30;

export default async function draw(root, signal) {
  const { run, checkpoint } = address.params;
  const [model, guide] = await Promise.all([
    get("model", { run, checkpoint }, signal),
    get("canvas", { run, checkpoint }, signal),
  ]);
  const target = () => ({ run, checkpoint, weights: model.weights, class: address.params.class });
  const results = h("div", { class: "results", role: "group", "aria-label": "Results" });

  const refresh = newestOnly(async () => {
    const seed = firstSeed(address.params);
    results.ariaBusy = "true";
    try {
      const drawing = await new Promise((resolve) => pad.canvas.toBlob(resolve));
      const query = { ...target(), seed, truncation: address.params.truncation };
      const { pictures } = await send("POST", "drawing", query, drawing);
      pictures.forEach((source, index) => show(index, source, seed + index));
    } catch (error) {
      toast(error.message);
    }
    results.ariaBusy = "false";
  });
  function show(index, source, seed) {
    const link = results.children[index] ?? h("a", {}, frame(model, h("img")));
    if (!link.parentNode) results.append(link);
    const title = `Download seed ${seed}`;
    Object.assign(link, { href: source, download: `seed_${seed}.png`, title });
    Object.assign(link.querySelector("img"), { src: source, alt: `Seed ${seed}` });
  }

  async function open([file]) {
    if (!file) return;
    const { picture } = await send("POST", "canvas", { ...target(), name: file.name }, file);
    const image = h("img", { src: picture });
    await image.decode();
    pad.replace(image);
  }

  const pad = drawingPad(guide, refresh, signal);
  const classes = select("Class", (index) => push({ class: index }));
  const seeds = seedControls();
  const chooser = fileChooser((files) => open(files).catch((e) => toast(e.message)), signal);
  fill(
    root,
    h(
      "div",
      { class: "heading" },
      h("a", { class: "button", href: href("explore", { run, checkpoint }) }, "Back"),
      h("h1", {}, run),
      model.classes.length > 0 && classes.element,
      seeds.elements,
    ),
    h(
      "div",
      { class: "row tools" },
      pad.tools,
      button({}, () => chooser.click(), icon("photo"), "Open"),
      button({}, () => save(pad.canvas), icon("download"), "Save the guide"),
      chooser,
    ),
    h("div", { class: "easel" }, pad.canvas, results),
  );

  function update() {
    if (address.params.run !== run || address.params.checkpoint !== checkpoint) return false;
    classes.set([["", "Each in turn"], ...model.classes.entries()], address.params.class);
    seeds.update(address.params);
    refresh();
    return true;
  }
  update();
  return update;
}

function save(canvas) {
  h("a", { href: canvas.toDataURL(), download: "guide.png" }).click();
}

function drawingPad({ width, height, kind, colours }, onChange, signal) {
  const canvas = h("canvas", { width, height, role: "img", "aria-label": "The guide" });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const paper = colours[0] ?? (kind === "mask" ? "#000000" : "#ffffff");
  const inks = colours.length ? colours.slice(1) : [kind === "mask" ? "#ffffff" : "#000000"];
  const history = [];
  let last = null;

  const size = slider("Width", { min: 2, max: 96, step: 1 }, (value) => size.set(value));
  size.set(kind === "lines" ? 5 : 32);
  let ink;
  const choose = (colour) => {
    ink = colour;
    for (const each of swatches) each.ariaPressed = String(each.value === colour);
  };
  const swatches = [...inks, paper].map((colour, index) => {
    const name = colour === paper ? "Eraser" : inks.length > 1 ? `Class ${index + 1}` : "Pen";
    const dot = h("span", { class: "swatch" });
    dot.style.background = colour;
    const label = inks.length > 1 && colour !== paper ? null : name;
    return button({ value: colour, "aria-label": name }, () => choose(colour), dot, label);
  });
  choose(inks[0]);
  const oninput = (event) => choose(event.target.value);
  const hasAnyInk = kind !== "lines" && !colours.length;
  const picker = hasAnyInk && h("input", { type: "color", "aria-label": "Ink", oninput });

  function remember() {
    history.push(context.getImageData(0, 0, width, height));
    history.splice(0, history.length - UNDO_STEPS);
  }
  function undo() {
    if (history.length) context.putImageData(history.pop(), 0, 0);
    onChange();
  }
  function paint(image) {
    context.fillStyle = paper;
    context.fillRect(0, 0, width, height);
    if (image) context.drawImage(image, 0, 0);
  }
  function replace(image) {
    remember();
    paint(image);
    onChange();
  }
  function strokeTo({ offsetX, offsetY }) {
    const point = [offsetX, offsetY].map((offset) => (offset * width) / canvas.clientWidth);
    Object.assign(context, { strokeStyle: ink, lineWidth: size.input.value, lineCap: "round" });
    context.beginPath();
    context.moveTo(...(last ?? point));
    context.lineTo(...(last = point));
    context.stroke();
    onChange();
  }
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    remember();
    strokeTo(event);
  });
  canvas.addEventListener("pointermove", (event) => last && strokeTo(event));
  canvas.addEventListener("lostpointercapture", () => (last = null));
  const onKey = (event) => (event.ctrlKey || event.metaKey) && event.key === "z" && undo();
  addEventListener("keydown", onKey, { signal });
  paint();

  const actions = [button({}, undo, "Undo"), button({}, () => replace(), "Clear")];
  return { canvas, replace, tools: [...swatches, picker, size.element, ...actions] };
}
