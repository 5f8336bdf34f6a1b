// The starred pictures by checkpoint, with the ways to take them away, and the saved latents.

import { download, get, newestOnly, send, url } from "../api.js";
import { commandBar, numberField, select } from "../controls.js";
import { button, dotted, empty, fill, h, icon, iconButton, plural, thousands } from "../dom.js";
import { downloadResult, jobEvents, startJob } from "../jobs.js";
import { frame } from "../pictures.js";
import { href } from "../router.js";
import { titleOf } from "../spec.js";

export default async function collect(root, signal) {
  const { groups, latents } = await get("stars", {}, signal);
  const saved = h("section", { class: "group" });
  fill(
    root,
    h("div", { class: "heading" }, h("h1", {}, "Collect")),
    groups.length ? groups.map(section) : nothingStarred(),
    listLatents(saved, latents),
  );
  const refresh = async () => listLatents(saved, (await get("stars")).latents);
  jobEvents.addEventListener("done", refresh, { signal });
}

function nothingStarred() {
  return empty(
    "Nothing starred yet",
    h("p", {}, "Star pictures as you explore, with the star on a tile or the S key."),
    h("a", { class: "button primary", href: href("explore") }, "Explore"),
  );
}

/** A picture that leads to Explore, for as long as its checkpoint is there. */
function savedTile(model, spec, src, title) {
  const image = h("img", { alt: title, title, src, loading: "lazy" });
  const caption = h("span", { class: "caption", "aria-hidden": "true" }, title);
  const link = { class: "tile", href: model.has_checkpoint && href("explore", spec) };
  return h("a", link, frame(model, image), caption);
}

function checkpointOf({ checkpoint }, { has_checkpoint }) {
  return `checkpoint ${checkpoint}${has_checkpoint ? "" : " (deleted)"}`;
}

function listLatents(element, latents) {
  function tile(latent) {
    const { id, spec, photo, has_png } = latent;
    const source = has_png ? url(`saved/${id}`, { run: spec.run }) : url("picture", spec);
    const origin = h("p", { class: "muted" }, dotted(spec.run, checkpointOf(spec, latent)));
    return h("div", {}, savedTile(latent, spec, source, photo ?? titleOf(spec)), origin);
  }
  element.hidden = !latents.length;
  return fill(
    element,
    h("div", { class: "heading" }, h("h2", {}, "Projected photos and saved pictures")),
    h("div", { class: "tiles captioned latents" }, latents.map(tile)),
  );
}

function section(group) {
  const starred = new Set(group.stars);
  const options = {};
  // It names the pictures on this page, whatever another tab has starred since.
  const request = () => ({
    run: group.run,
    stars: group.stars.filter((star) => starred.has(star)).map(({ id }) => id),
    ...options,
  });
  const save = (kind) => download(`download/${kind}`, {}, request());
  const render = () => startJob("download/video", {}, request(), downloadResult);
  const summary = h("span", { class: "muted" });
  const commands = { pictures: commandBar(), sheet: commandBar(), video: commandBar() };
  const pictures = button({}, () => save("pictures"), icon("download"), "Pictures");
  const sheet = button({}, () => save("sheet"), icon("download"), "Sprite sheet");
  const video = button({}, render, icon("download"), "Video");

  const showCommands = newestOnly(async () => {
    const texts = await send("POST", "download/commands", {}, request()).catch(() => ({}));
    for (const [kind, bar] of Object.entries(commands)) {
      bar.set(texts[kind] ?? "");
      bar.element.hidden = !texts[kind];
    }
  });
  const setOption = (name) => (value) => ((options[name] = value), showCommands());
  function choice(name, label, pairs) {
    const control = select(label, setOption(name));
    control.set(pairs, (options[name] = pairs[0][0]));
    return control.element;
  }
  const number = (name, label, limits) => numberField(label, limits, setOption(name)).element;
  const upper = (names) => names.map((name) => [name, name.toUpperCase()]);
  const row = (title, ...fields) => h("div", { class: "row options" }, h("b", {}, title), fields);
  const details = h(
    "details",
    { ontoggle: showCommands },
    h("summary", {}, "Options and commands"),
    row("Pictures", choice("format", "Picture format", upper(["png", "jpg", "webp"]))),
    commands.pictures.element,
    row(
      "Sprite sheet",
      number("columns", "Columns", { min: 1, max: 500, placeholder: "auto" }),
      number("padding", "Padding", { min: 0, max: 256, placeholder: 0 }),
    ),
    commands.sheet.element,
    row(
      "Video",
      choice("video_format", "Video format", upper(group.video_formats)),
      number("seconds", "Seconds", { min: 0.5, max: 120, step: "any", placeholder: "auto" }),
      choice("one_way", "Path", Object.entries({ false: "Loop", true: "One way" })),
    ),
    commands.video.element,
  );

  function describe() {
    const count = starred.size;
    const step = `step ${thousands(group.step)}`;
    summary.textContent = dotted(checkpointOf(group, group), step, plural(count, "picture"));
    pictures.disabled = !count;
    sheet.disabled = !count || !group.has_checkpoint;
    video.disabled = count < 2 || !group.has_checkpoint;
    video.title = video.disabled ? "A video needs two or more pictures, and their checkpoint." : "";
    if (details.open) showCommands();
  }

  function tile(star) {
    const { id, spec, class_name } = star;
    // An unstarred picture stays until the screen is left, so that a slip can be undone.
    const toggle = iconButton("star", `Star ${titleOf(spec)}`, async () => {
      await send("PUT", `stars/${id}`, { run: group.run, starred: !starred.has(star) });
      if (!starred.delete(star)) starred.add(star);
      toggle.ariaPressed = String(starred.has(star));
      describe();
    });
    toggle.classList.add("star-toggle");
    toggle.ariaPressed = "true";
    const source = url(`saved/${id}`, { run: group.run });
    const picture = savedTile(group, spec, source, dotted(titleOf(spec), class_name));
    return h("div", { class: "tile-frame" }, picture, toggle);
  }

  describe();
  const grid = h("div", { class: "tiles captioned" }, group.stars.map(tile));
  grid.style.setProperty("--widening", Math.sqrt(group.width / group.height));
  const actions = h("div", { class: "row" }, pictures, sheet, video);
  const heading = h("div", { class: "heading" }, h("h2", {}, group.run), summary, actions);
  return h("section", { class: "group" }, heading, grid, details);
}
