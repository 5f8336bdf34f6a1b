// The chosen picture, and the ways to change it.

import { download, get, newestOnly, send, url } from "./api.js";
import { arrowKeys, generateCommand, slider } from "./controls.js";
import { button, fill, h, iconButton, loading, range } from "./dom.js";
import { frame, MAIN, Picture, THUMBNAIL } from "./pictures.js";
import { address, drag, push, replace } from "./router.js";
import {
  DEFAULT_SPREAD,
  NO_SELECTION,
  parseEdits,
  pinned,
  signed,
  specOf,
  titleOf,
  withEdit,
} from "./spec.js";

const THUMBNAIL_COUNT = 7; // and the picture that they start from
const EDIT_LIMIT = 3; // standard deviations

export function inspector(model, stars, signal, onClose) {
  let source = null;
  const tools = new Map([
    ["variations", { label: "Variations", create: variations }],
    ["directions", { label: "Directions", create: directions }],
    ...(model.num_ws > 1 ? [["mix", { label: "Mix", create: mixing }]] : []),
    ["nearest", { label: "Nearest real", create: nearestReal }],
  ]);
  const tabs = [...tools].map(([tab, { label }]) =>
    button({ role: "tab", "data-tab": tab }, () => replace({ tab }), label),
  );
  const tabList = h("div", { class: "tabs", role: "tablist" }, tabs);
  arrowKeys(tabList, "button");
  const picture = new Picture(model, MAIN, "The chosen picture");
  const photo = h("img", { class: "photo", alt: "Your photograph", title: "Your photograph" });
  const title = h("h2", { tabindex: -1 });
  const className = h("span", { class: "class muted" });
  const star = iconButton("star", "Star (S)", () => stars.toggle(address.params));
  star.classList.add("star-toggle");
  const save = iconButton("download", "Download as PNG", () =>
    download("picture", pinned(address.params, model)),
  );
  const body = h("div", { class: "tool", role: "tabpanel" });
  const command = generateCommand((name) => (className.textContent = name ?? ""));
  picture.element.style.setProperty("--aspect", model.width / model.height);

  const panel = {
    element: h(
      "aside",
      { class: "inspector", "aria-label": "Inspector", hidden: true },
      h("header", {}, title, className, star, save, iconButton("close", "Close (Esc)", onClose)),
      h("div", { class: "stage" }, picture.element, photo),
      tabList,
      body,
      command.element,
    ),
    update(params) {
      panel.element.hidden = params.seed == null && !params.latent;
      if (panel.element.hidden) return void (source = null);
      const spec = specOf(params);
      picture.show(spec);
      command.show(spec);
      title.textContent = titleOf(spec);
      star.ariaPressed = String(stars.has(spec));
      photo.hidden = !spec.latent?.startsWith("photo");
      if (source !== (source = spec.latent ?? spec.seed)) {
        if (!photo.hidden)
          photo.src = url(`saved/${encodeURIComponent(spec.latent)}`, { run: spec.run });
        className.textContent = "";
        title.focus({ preventScroll: true });
      }

      const name = tools.has(params.tab) ? params.tab : "variations";
      for (const tab of tabs) {
        tab.ariaSelected = String(tab.dataset.tab === name);
        tab.tabIndex = tab.dataset.tab === name ? 0 : -1;
      }
      const tool = (tools.get(name).instance ??= tools.get(name).create(model, signal));
      if (body.firstChild !== tool.element) fill(body, tool.element);
      tool.update(params);
    },
  };
  return panel;
}

/** A page of thumbnails that differ in the parameter `key`. The first is without it. */
function choices(model, key, labelOf, changesOf = () => ({})) {
  const valueAt = (index, params) =>
    index ? Number(params.page ?? 0) * THUMBNAIL_COUNT + index - 1 : null;
  const items = range(THUMBNAIL_COUNT + 1).map((index) => {
    const picture = new Picture(model, THUMBNAIL);
    const choose = () => push({ [key]: valueAt(index, address.params) });
    const caption = h("span", { class: "caption" });
    const element = button(
      { class: "tile", tabindex: index ? -1 : 0 },
      choose,
      picture.element,
      caption,
    );
    return { picture, caption, element };
  });
  const element = h(
    "div",
    { class: "tiles choices" },
    items.map((item) => item.element),
  );
  arrowKeys(element, ".tile");
  return {
    element,
    more: button({}, () => push({ page: Number(address.params.page ?? 0) + 1 }), "Others"),
    update(params) {
      items.forEach((item, index) => {
        const value = valueAt(index, params);
        item.picture.show(
          specOf({ ...params, [key]: value, ...(index && changesOf(value, params)) }),
        );
        item.caption.textContent = value ?? "original";
        item.element.ariaLabel = index ? labelOf(value) : "Original";
        item.element.ariaCurrent = `${params[key] ?? null}` === `${value}` ? "true" : null;
      });
    },
  };
}

function variations(model) {
  const format = (value) => value.toFixed(2);
  const hint = "How far the variations stray.";
  const spread = slider("Spread", { min: 0.05, max: 1, step: 0.05, format, hint }, (value) =>
    drag({ spread: value }),
  );
  const grid = choices(model, "variation", (number) => `Variation ${number}`);
  async function startHere() {
    const { id } = await send("POST", "latents", pinned(address.params, model));
    push({ ...NO_SELECTION, latent: id });
  }
  const title = "Save the picture as it is now, and show variations of that.";
  const again = button({ title }, startHere, "More like this");
  return {
    element: h(
      "div",
      {},
      h("div", { class: "row" }, spread.element, grid.more, again),
      grid.element,
    ),
    update(params) {
      spread.set(params.spread ?? DEFAULT_SPREAD);
      again.disabled = params.variation == null && !params.edit && params.mix == null;
      grid.update(params);
    },
  };
}

function directions(model, signal) {
  const element = h(
    "div",
    { class: "directions" },
    loading("Finding the model's main directions…"),
  );
  const reset = button({}, () => push({ edit: null }), "Reset");
  let rows = [];

  function row(direction) {
    const set = (amount, navigate) =>
      navigate({ edit: withEdit(address.params.edit, direction, amount) });
    const limits = { min: -EDIT_LIMIT, max: EDIT_LIMIT, step: 0.1, format: signed };
    const control = slider(`Direction ${direction}`, limits, (amount) => set(amount, drag));
    control.input.addEventListener("dblclick", () => set(0, push));
    // The two ends show what the direction does to this very picture.
    const ends = [-EDIT_LIMIT, EDIT_LIMIT].map((amount) => ({
      amount,
      picture: new Picture(model, THUMBNAIL),
    }));
    const [low, high] = ends.map(({ picture }) => picture.element);
    return {
      element: h(
        "div",
        { class: "direction" },
        h("span", {}, direction),
        low,
        control.input,
        high,
        control.output,
      ),
      update(params) {
        control.set(parseEdits(params.edit).get(direction) ?? 0);
        for (const { amount, picture } of ends) {
          picture.show(specOf({ ...params, edit: withEdit("", direction, amount) }));
        }
      },
    };
  }

  function update(params) {
    reset.disabled = !params.edit;
    for (const each of rows) each.update(params);
  }
  const { run, checkpoint } = address.params;
  get("directions", { run, checkpoint }, signal).then(
    ({ count }) => {
      rows = range(count).map(row);
      const note = h("p", { class: "muted" }, "The strongest come first.");
      fill(
        element,
        rows.map((each) => each.element),
        h("div", { class: "row" }, note, reset),
      );
      update(address.params);
    },
    (error) => fill(element, h("p", { class: "message", role: "alert" }, error.message)),
  );
  return { element, update };
}

function mixing(model) {
  const hint = "Early layers carry shape, and late ones colour and texture.";
  const limits = { min: 1, max: model.num_ws - 1, step: 1, hint };
  const layer = slider("From layer", limits, (value) => drag({ mix_from: value }));
  // The thumbnails show the seeds themselves. A saved latent mixes with their default pictures.
  const unmixed = (seed, { latent }) => ({
    ...NO_SELECTION,
    ...(latent && { class: null, truncation: null }),
    seed,
  });
  const grid = choices(model, "mix", (seed) => `Mix with seed ${seed}`, unmixed);
  const note = h(
    "p",
    { class: "muted" },
    "Keep this picture's shape, and take a seed's fine styles.",
  );
  return {
    element: h("div", {}, h("div", { class: "row" }, layer.element, grid.more), grid.element, note),
    update(params) {
      layer.set(params.mix_from ?? Math.floor(model.num_ws / 2));
      grid.update(params);
    },
  };
}

function nearestReal(model, signal) {
  const element = h("div", { class: "nearest" });
  const search = newestOnly(async (spec) => {
    fill(element, loading("Searching the training pictures. The first search can take minutes."));
    try {
      const { picture, name, is_copy } = await get("nearest", spec, signal);
      const verdict = is_copy ? "This looks like a copy." : "No near copy was found.";
      const reason = is_copy
        ? "It is closer to this training picture than the training pictures are to each other."
        : "This training picture is the closest to it.";
      fill(
        element,
        frame(
          { ...model, tileable: false },
          h("img", { src: picture, alt: "The nearest real picture" }),
        ),
        h(
          "div",
          {},
          h("b", { class: is_copy && "caution" }, verdict),
          h("p", { class: "muted" }, reason),
          h("p", {}, name),
        ),
      );
    } catch (error) {
      fill(element, h("p", { class: "message", role: "alert" }, error.message));
    }
  });
  let shown = null;
  return {
    element,
    update(params) {
      if (shown !== (shown = JSON.stringify(specOf(params)))) search(specOf(params));
    },
  };
}
