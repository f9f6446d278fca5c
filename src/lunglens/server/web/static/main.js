// Starts the web app, and keeps it in step with the server.
import { request, sleep } from "./api.js";
import { notify } from "./notices.js";
import "./uploads.js";
import { listProblem, refresh } from "./worklist.js";

const { byId } = LungLens;
const POLL_MS = 1000;
const [problemText, retryPacs] = byId("problems").querySelectorAll("p, button");

function showHealth({ problems, pacs, queued_jobs: jobs }) {
  byId("queue").textContent = [
    jobs && `${jobs.toLocaleString()} in the queue`,
    pacs?.waiting && `${pacs.waiting.toLocaleString()} waiting for the PACS`,
  ].filter(Boolean).join(" · ");
  problemText.textContent = [
    ...problems,
    pacs?.problem && `Next try in ${Math.ceil(pacs.next_try_s)} s.`,
    listProblem && `The list may be out of date. ${problems.includes(listProblem) ? "" : listProblem}`,
  ].filter(Boolean).join(" ");
  byId("problems").hidden = !problemText.textContent;
  retryPacs.hidden = !(pacs?.problem || pacs?.failed);
}

async function poll() {
  for (let seen = null; ; await sleep(POLL_MS)) {
    const health = await request("GET", "health").catch((error) => ({ problems: [error.message] }));
    if (health.status && (health.changes !== seen || listProblem)) await refresh();
    seen = health.changes; // none after a failure: a server that restarts counts from 0 again
    showHealth(health);
  }
}

retryPacs.addEventListener("click", () => request("POST", "pacs/retry").catch((error) => notify("bad", error.message)));
document.addEventListener("visibilitychange", () => document.hidden || refresh()); // a hidden tab polls rarely
poll();
