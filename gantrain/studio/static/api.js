// Requests to the studio's server. Each rejects with an Error whose message is fit to show.

const POLL_MS = 3000;
const JOB_POLL_MS = 250;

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

export async function send(method, path, params, body) {
  return (await request(url(path, params), { method, body })).json();
}

export async function download(path, params) {
  const response = await request(url(path, params));
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Call `onChange` with the answer now, and again whenever it changes. Resolves after the first.
 * Later failures go to `onError`, and polling goes on. A hidden tab asks for nothing.
 */
export async function watch(path, params, signal, onChange, onError) {
  let last = null;
  async function check() {
    const text = await (await request(url(path, params), { signal })).text();
    if (text !== last) onChange(JSON.parse((last = text)));
  }
  async function poll() {
    for (await sleep(POLL_MS); !signal.aborted; await sleep(POLL_MS)) {
      if (document.hidden) continue;
      await check().catch((error) => {
        last = null;
        if (!signal.aborted) onError(error);
      });
    }
  }
  await check();
  poll();
}

/** Follow a job on the server to its end, and return its last state. */
export async function follow(id, signal, onProgress) {
  for (;;) {
    const job = await get(`jobs/${encodeURIComponent(id)}`, {}, signal);
    if (job.state === "failed") throw new Error(job.message);
    if (job.state !== "running") return job;
    onProgress(job);
    await sleep(JOB_POLL_MS);
  }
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
