// Sending dropped or chosen files as a job, and showing how far it has come.
"use strict";

(() => {
  const { element } = LungLens;
  const POLL_MS = 400;
  const MOST_LEFT_OUT_SHOWN = 50;
  const byId = (id) => document.getElementById(id);
  const count = (number, one, many) => `${number.toLocaleString()} ${number === 1 ? one : many}`;

  // An address built on the origin holds no user name, which fetch would refuse.
  LungLens.ask = async (path, method = "GET", body = undefined) => {
    const response = await fetch(location.origin + path, {
      method, body: JSON.stringify(body), headers: body && { "Content-Type": "application/json" },
    });
    const answer = response.status === 204 ? null : await response.json();
    if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
    return answer;
  };

  LungLens.notify = (tone, ...children) => {
    const card = element("div", { class: `notice ${tone}` }, ...children);
    card.append(element("button", { onclick: () => card.remove() }, "Dismiss"));
    byId("uploads").prepend(card);
    return card;
  };

  // Unlike fetch, XMLHttpRequest reports how much has been sent.
  function post(request, files, bar) {
    const form = new FormData();
    files.forEach(([name, file]) => form.append("files", file, name));
    const kind = byId("read-as").value;
    return new Promise((resolve, reject) => {
      request.open("POST", `${location.origin}/api/jobs${kind && `?kind=${kind}`}`);
      request.responseType = "json";
      request.upload.onprogress = (event) => { bar.value = event.loaded / event.total; };
      request.onload = () => (request.status === 202 ? resolve(request.response) : reject(new Error(request.response?.detail)));
      request.onerror = () => reject(new Error("The upload did not reach the server, or is past its size limit."));
      request.onabort = () => reject(Object.assign(new Error(), { status: 404 }));
      request.send(form);
    });
  }

  async function follow(job, text, bar) {
    while (job.state !== "done") {
      text.textContent = job.total ? `Screened ${job.screened} of ${job.total}` : "Waiting to be screened";
      if (job.total) bar.value = job.screened / job.total;
      else bar.removeAttribute("value");
      await new Promise((resume) => setTimeout(resume, POLL_MS));
      // The job outlasts a restart of the server, so only its removal ends the wait.
      job = await LungLens.ask(`/api/jobs/${job.id}`).catch((error) => {
        if (error.status) throw error;
        return job;
      });
    }
    return job;
  }

  function report({ total, left_out: leftOut }) {
    const reasons = leftOut.length > 0 && element(
      "details", {}, element("summary", {}, `${count(leftOut.length, "file", "files")} left out`),
      element("ul", {}, ...leftOut.slice(0, MOST_LEFT_OUT_SHOWN).map((file) => element("li", {}, element("code", {}, file.source), ` ${file.reason}`))),
    );
    byId("uploads").querySelector(".good")?.remove();
    const summary = total ? `${count(total, "study", "studies")} added.` : "No study was found.";
    LungLens.notify(total ? "good" : "warn", element("p", {}, summary), reasons);
  }

  async function upload(files) {
    if (!files.length) return;
    const request = new XMLHttpRequest();
    let job = null;
    const cancel = () => (job ? LungLens.ask(`/api/jobs/${job.id}`, "DELETE") : request.abort());
    const [text, bar] = [element("p", {}, `Sending ${count(files.length, "file", "files")}`), element("progress", { "aria-label": "Progress" })];
    const card = element("div", { class: "notice" }, text, bar, element("button", { onclick: cancel }, "Cancel"));
    byId("uploads").prepend(card);
    try {
      job = await post(request, files, bar);
      report(await follow(job, text, bar));
    } catch (error) {
      if (error.status !== 404) LungLens.notify("bad", element("p", {}, error.message));
    }
    card.remove();
    LungLens.refresh();
  }

  async function filesUnder(entry) {
    if (entry.isFile) return [[entry.fullPath, await new Promise((resolve, reject) => entry.file(resolve, reject))]];
    const [reader, found] = [entry.createReader(), []];
    for (;;) { // a folder is listed 100 entries at a time
      const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
      if (!entries.length) return found.flat(2);
      found.push(await Promise.all(entries.map(filesUnder)));
    }
  }

  for (const name of ["files", "folder"]) {
    const input = byId(name);
    byId(`add-${name}`).addEventListener("click", () => input.click());
    input.addEventListener("change", () => {
      upload([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
      input.value = "";
    });
  }
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
  });
  document.addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry ? filesUnder(entry) : [[file.name, file]];
    });
    Promise.all(dropped).then((files) => upload(files.flat()), (error) => LungLens.notify("bad", element("p", {}, error.message)));
  });
})();
