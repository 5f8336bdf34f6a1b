// Generated pictures, loaded in the order that matters.
//
// The server generates one picture at a time. So only pictures in view are requested, few at once,
// and a picture that changes while it loads skips to its newest address.

import { request, url } from "./api.js";
import { h, toast } from "./dom.js";
import { pinned } from "./spec.js";

export const MAIN = 0;
export const THUMBNAIL = 1;
export const GRID = 2;

const PARALLEL_REQUESTS = 2;
const DRAG_PAUSE_MS = 120; // While a slider moves, the main picture has the server to itself.

const byElement = new WeakMap();
const inView = new Set();
let requestCount = 0;
let pause = null;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      inView[isIntersecting ? "add" : "delete"](byElement.get(target));
    }
    loadNext();
  },
  { rootMargin: "200px" },
);

function loadNext() {
  const waiting = [...inView].filter((picture) => picture.isWaiting);
  for (const picture of waiting.sort((a, b) => a.priority - b.priority)) {
    if (picture.priority === MAIN) {
      clearTimeout(pause);
      pause = setTimeout(() => ((pause = null), loadNext()), DRAG_PAUSE_MS);
    } else if (pause || requestCount >= PARALLEL_REQUESTS) {
      return;
    }
    picture.load();
  }
}

/** An element that shows a picture the way its model asks: as tiles, or with hard edges. */
export function frame(model, image) {
  const element = h("div", { class: "picture" }, image);
  element.classList.toggle("pixelated", model.pixel_art);
  element.classList.toggle("tiled", Boolean(model.tileable));
  if (model.width) element.style.aspectRatio = `${model.width} / ${model.height}`;
  image.addEventListener("load", () => {
    element.classList.add("loaded");
    if (model.tileable) image.style.backgroundImage = `url("${image.src}")`;
  });
  return element;
}

export class Picture {
  #model;
  #image;
  #wanted = null;
  #requested = null;
  #isLoading = false;

  constructor(model, priority, alt = "") {
    this.#model = model;
    this.priority = priority;
    this.#image = h("img", { alt, draggable: "false" });
    this.element = frame(model, this.#image);
    this.#image.addEventListener("load", () => this.#finish(false));
    this.#image.addEventListener("error", () => this.#finish(true));
    byElement.set(this.element, this);
    observer.observe(this.element);
  }

  show(spec) {
    this.#wanted = url(this.priority === GRID ? "tile" : "picture", pinned(spec, this.#model));
    if (this.element.classList.contains("failed") && !this.#isLoading) this.#requested = null;
    this.element.ariaBusy = String(this.#isLoading || this.isWaiting);
    if (this.isWaiting && inView.has(this)) queueMicrotask(loadNext);
  }

  get isWaiting() {
    return !this.#isLoading && this.#wanted !== this.#requested;
  }

  load() {
    requestCount++;
    this.#isLoading = true;
    this.#image.src = this.#requested = this.#wanted;
  }

  #finish(hasFailed) {
    requestCount--;
    this.#isLoading = false;
    this.element.ariaBusy = String(this.isWaiting);
    this.element.classList.toggle("failed", hasFailed);
    // An image's error event does not carry the server's message.
    if (hasFailed) request(this.#requested).catch((error) => toast(error.message));
    loadNext();
  }
}
