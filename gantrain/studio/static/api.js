// Requests to the studio's server. Each rejects with an Error whose message is fit to show.

const POLL_MS = 3000;

// The token moves out of the address, so that bookmarks and other tabs work with the newest one.
const printedToken = new URLSearchParams(location.search).get("token");
if (printedToken) {
  localStorage.token = printedToken;
  history.replaceState(null, "", `/${location.hash}`);
}

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return new URLSearchParams(given);
}

export function url(path, params = {}) {
  return `/api/${path}?${query({ ...params, token: localStorage.token })}`;
}

export async function request(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The studio is not answering. Start it again with `gantrain studio`.");
  }
  if (!response.ok) throw new Error((await response.json()).message);
  return response;
}

export async function get(path, params, signal) {
  return (await request(url(path, params), { signal })).json();
}

/** `content` is a file, or an object to send as JSON. */
function withBody(method, content) {
  if (content == null || content instanceof Blob) return { method, body: content };
  return { method, body: JSON.stringify(content), headers: { "Content-Type": "application/json" } };
}

export async function send(method, path, params, content) {
  return (await request(url(path, params), withBody(method, content))).json();
}

export async function download(path, params, content) {
  const response = await request(url(path, params), withBody(content ? "POST" : "GET", content));
  const link = document.createElement("a");
  link.download = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * Call `onChange` with the answer now, and again whenever it changes. Resolves after the first.
 * Later failures go to `onError`, and polling goes on. A hidden tab asks for nothing.
 */
export async function watch(path, params, signal, onChange, onError) {
  let last = null;
  async function check() {
    const text = await (await request(url(path, params), { signal })).text();
    // A click is lost if its target moves, or is replaced, while the button is down.
    if (last && document.body.matches(":active")) return;
    if (text !== last) onChange(JSON.parse((last = text)));
  }
  const poll = newestOnly(async () => {
    if (document.hidden) return;
    await check().catch((error) => {
      last = null;
      if (!signal.aborted) onError(error);
    });
  });
  await check();
  const timer = setInterval(poll, POLL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", poll, { signal });
}

/** Wrap an async function so that one call runs at a time, and only the newest waits its turn. */
export function newestOnly(work) {
  let isRunning = false;
  let next = null;
  return async (...args) => {
    next = args;
    if (isRunning) return;
    isRunning = true;
    try {
      while (next) {
        const current = next;
        next = null;
        await work(...current);
      }
    } finally {
      isRunning = false;
    }
  };
}
