// Building elements. Text always becomes a text node, so no name can ever be read as markup.

const TOAST_MS = 8000;
const ICONS = {
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM15 9V4H4v11h5",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  photo: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  shuffle: "M3 7h4l9 10h5M3 17h4l2.5-2.8M13.5 9.8L16 7h5M18 4l3 3-3 3M18 14l3 3-3 3",
  star: "M12 3.5l2.6 5.5 6 .8-4.4 4.2 1.1 6-5.3-2.9-5.3 2.9 1.1-6-4.4-4.2 6-.8z",
  theme: "M12 4a8 8 0 100 16 8 8 0 000-16zM12 4v16M12 9l5-3M12 14l7.5-4.5M12 19l7.5-4.5",
};

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(3).filter((child) => child != null && child !== false));
  return element;
}

export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function icon(name) {
  const attributes = { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

/** A button whose action may fail, in which case the reason is shown. */
export function button(attributes, action, ...children) {
  let [isAsync, isBusy] = [false, false];
  const onclick = async (event) => {
    // A double click must not send a request twice.
    if (isBusy || (isAsync && event.detail > 1)) return;
    try {
      const result = action(event);
      isBusy = isAsync = result instanceof Promise;
      await result;
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message);
    } finally {
      isBusy = false;
    }
  };
  return h("button", { type: "button", onclick, ...attributes }, ...children);
}

export function iconButton(name, label, action) {
  return button({ class: "plain", "aria-label": label, title: label }, action, icon(name));
}

export function loading(text) {
  return h(
    "div",
    { class: "state loading", role: "status" },
    h("span", { class: "spinner" }),
    text,
  );
}

export function empty(title, ...advice) {
  return h("div", { class: "state" }, h("h2", {}, title), advice);
}

export function failure(error, retry) {
  return h(
    "div",
    { class: "state", role: "alert" },
    h("h2", {}, "This could not be opened"),
    h("p", { class: "message" }, error.message),
    h(
      "div",
      { class: "row" },
      retry && button({ class: "primary" }, retry, "Try again"),
      h("a", { class: "button", href: "#/runs" }, "All runs"),
    ),
  );
}

let toastTimer = null;

export function toast(message) {
  const element = document.querySelector(".toast");
  element.hidden = false;
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_MS);
}

/** The parts that are there, with dots between them. */
export function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

export function range(count, start = 0) {
  return Array.from({ length: count }, (_, index) => start + index);
}

export function thousands(number) {
  return Math.round(number).toLocaleString("en");
}

export function plural(count, noun) {
  return `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** A measurement with three significant digits, or as a whole number if it is larger. */
export function figure(value) {
  return Math.abs(value) >= 100 ? thousands(value) : String(Number(value.toPrecision(3)));
}
