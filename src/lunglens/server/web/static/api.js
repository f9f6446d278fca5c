// Requests to the server. A failure is an Error in words for the reader, with a `status` if the server answered.
const TIMEOUT_MS = 60_000; // long enough for a whole scan's images over a slow network

// An address built on the origin holds no user name, which fetch would refuse.
export const address = (path) => `${location.origin}/api/${path}`;

export function httpError(status, body) {
  const message = typeof body?.detail === "string" ? body.detail : `The server answered with error ${status}.`;
  return Object.assign(new Error(message), { status });
}

export async function request(method, path, json) {
  const noAnswer = () => { throw new Error("The server does not answer."); };
  const response = await fetch(address(path), {
    method,
    body: JSON.stringify(json),
    headers: json && { "Content-Type": "application/json" },
    keepalive: method !== "GET", // a change arrives even if the page is closed
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(noAnswer);
  if (!response.ok) throw httpError(response.status, await response.json().catch(() => null)); // a proxy sends HTML
  return response.status === 204 ? null : response.json().catch(noAnswer);
}

export const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));
