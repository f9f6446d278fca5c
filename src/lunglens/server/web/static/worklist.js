// The live worklist, and what a reader can do with the open study.
"use strict";

(() => {
  const { element, ask } = LungLens;
  const PAGE = 100;
  const LONGEST_LIST = 10000; // the most that the API gives at once; search finds the rest
  const POLL_MS = 1000;
  const byId = (id) => document.getElementById(id);
  const [list, search, actions] = [byId("studies"), byId("search"), byId("actions")];
  const filters = [...document.querySelectorAll("[data-group]")];
  const cards = [...document.querySelectorAll(".model")];
  const viewer = LungLens.createViewer(byId("viewer"));
  const models = ask("/api/models");
  let [entries, limit, changes] = [[], PAGE, null];
  let chosen = null; // the id that the reader wants
  let shown = null; // the data in the viewer

  const complain = (error) => LungLens.notify("bad", element("p", {}, error.status ? error.message : "The server does not answer."));
  const spoken = (reading) => reading.replaceAll("|", " or ");
  const isCurrent = () => shown && shown.id === chosen;

  // Runs one call at a time, and once more if it was asked for meanwhile.
  function inTurn(work) {
    let [running, again] = [false, false];
    return async () => {
      again = true;
      if (running) return;
      running = true;
      while (again) {
        again = false;
        await work().catch(complain);
      }
      running = false;
    };
  }

  const refresh = inTurn(async () => {
    const group = filters.find((button) => button.ariaPressed === "true")?.dataset.group;
    const wanted = Object.entries({ search: search.value, group, kind: byId("kind").value, read: byId("read").value }).filter(([, value]) => value);
    const page = await ask(`/api/results?${new URLSearchParams([...wanted, ["limit", limit]])}`);
    const before = entries.findIndex((entry) => entry.id === chosen);
    entries = page.entries;
    filters.forEach((button) => { button.firstChild.textContent = page.counts[button.dataset.group].toLocaleString(); });
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren(...entries.map(row));
    // New arrivals never take the open study away, even if they push it off the page.
    const pushedOff = chosen && entries.length === limit && !wanted.length;
    const entry = entries.find((each) => each.id === chosen);
    if (!entry && !pushedOff) choose(entries[Math.min(Math.max(before, 0), entries.length - 1)]);
    else if (entry && isCurrent() && entry.screened_at !== shown.entry.screened_at) load();
    else if (entry && isCurrent()) showActions(entry);
    markChosen(hadFocus);
    if (!entries.length) viewer.message(wanted.length ? "No study matches." : "Drop chest X-rays or CT scans here: files, a folder or a zip.");
  });
  LungLens.refresh = refresh;

  function row(entry) {
    const button = LungLens.studyRow(entry, () => choose(entry));
    const marks = [entry.reading && `✓ Read as ${spoken(entry.reading)}`, { waiting: "Waits for the PACS", failed: "Not sent to the PACS" }[entry.delivery]].filter(Boolean);
    if (marks.length) button.append(element("span", { class: "mark" }, marks.join(" · ")));
    return button;
  }

  function markChosen(focus) {
    entries.forEach((entry, at) => {
      const button = list.children[at];
      button.ariaCurrent = entry.id === chosen ? "true" : null;
      button.tabIndex = entry.id === chosen ? 0 : -1;
      if (entry.id === chosen && focus) button.focus({ preventScroll: true });
    });
  }

  function choose(entry) {
    chosen = entry?.id ?? null;
    markChosen(list.contains(document.activeElement));
    actions.inert = !isCurrent();
    load();
  }

  const load = inTurn(async () => {
    const id = chosen;
    if (id && !shown) viewer.message("Loading\u2026");
    const data = id && await ask(`/api/results/${id}/view`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (id !== chosen) return;
    shown = data;
    actions.hidden = !data;
    cards.forEach((card) => { card.hidden = card.dataset.sha256 !== data?.model?.sha256; });
    if (!data) return id && viewer.message("This study has been deleted.");
    const own = (await models).find((model) => model.kind === data.kind)?.labels;
    const labels = Object.entries(data.probabilities ? data.label_texts : own ?? {});
    // An answer such as "pneumonia or COVID-19" is confirmed as a manifest's partial label.
    const partial = !data.label && data.possible?.length > 1 && data.possible.length < labels.length;
    data.answer = partial ? data.possible.join("|") : data.label;
    if (partial) labels.push([data.answer, data.possible.map((label) => data.label_texts[label]).join(" or ")]);
    byId("labels").replaceChildren(...labels.map(([label, text], at) => element(
      "button", { value: label, title: `Key ${at + 1}`, onclick: () => read(label) },
      text, label === data.answer && element("small", {}, "confirm"),
    )));
    byId("download").href = `/api/results/${id}/download`;
    showActions(data.entry);
    const gone = data.probabilities && !data.views?.length;
    await viewer.show(gone ? { ...data, missing: "No image is stored for this study." } : data);
    actions.inert = !isCurrent();
  });

  function showActions(entry) {
    shown.entry = entry;
    const buttons = [...byId("labels").children];
    buttons.forEach((button) => { button.ariaPressed = String(button.value === entry.reading); });
    const verb = entry.reading === shown.answer ? "Confirmed" : shown.possible?.includes(entry.reading) ? "Read" : "Corrected: read";
    const hint = buttons.length ? `Keys 1 to ${buttons.length} choose a label.` : "This study cannot be given a label.";
    byId("reading").textContent = entry.reading ? `${verb} as ${spoken(entry.reading)}. Choose it again to undo.` : hint;
    const delivery = { sent: "Sent to the PACS.", waiting: "Waits to be sent to the PACS.", failed: "Not sent to the PACS." }[entry.delivery];
    byId("delivery").textContent = [delivery, entry.problem].filter(Boolean).join(" ");
  }

  function read(label) {
    const path = `/api/results/${shown.id}/reading`;
    (label === shown.entry.reading ? ask(path, "DELETE") : ask(path, "PUT", { label })).then(refresh, complain);
  }

  function remove() {
    if (!confirm(`Delete ${shown.source} with its images, result and reading?`)) return;
    ask(`/api/results/${shown.id}`, "DELETE").then(refresh, complain);
  }

  function showHealth({ problems, pacs, queued_jobs: jobs }) {
    byId("queue").textContent = [jobs && `${jobs.toLocaleString()} in the queue`, pacs?.waiting && `${pacs.waiting.toLocaleString()} waiting for the PACS`].filter(Boolean).join(" · ");
    const box = byId("problems");
    if (!box.firstChild) box.append(element("p", {}), element("button", { onclick: () => ask("/api/pacs/retry", "POST").catch(complain) }, "Try now"));
    box.hidden = !problems.length;
    box.firstChild.textContent = [...problems, pacs?.problem && `Next try in ${Math.ceil(pacs.next_try_s)} s.`].filter(Boolean).join(" ");
    box.lastChild.hidden = !(pacs?.problem || pacs?.failed);
  }

  async function poll() {
    const health = await ask("/api/health").catch(() => ({ problems: ["The server does not answer."], changes }));
    showHealth(health);
    if (health.changes !== changes) await refresh();
    changes = health.changes;
    setTimeout(poll, POLL_MS);
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    if (event.target === search) return event.key === "Enter" && list.querySelector("[aria-current]")?.focus();
    const arrows = list.contains(event.target) && !event.shiftKey ? { ArrowDown: 1, ArrowUp: -1 } : {};
    const step = { j: 1, k: -1, ...arrows }[event.key];
    const label = /^[1-9]$/.test(event.key) && isCurrent() && byId("labels").children[event.key - 1];
    if (step) {
      const at = entries.findIndex((entry) => entry.id === chosen) + step;
      if (entries[at]) choose(entries[at]);
      list.children[at]?.scrollIntoView({ block: "nearest" });
    } else if (label) label.click();
    else if (event.key === "/") search.focus();
    else return;
    event.preventDefault();
  }

  function filter() {
    limit = PAGE;
    refresh();
  }

  viewer.extra.append(actions, ...cards);
  document.addEventListener("keydown", onKey, { capture: true }); // ahead of the viewer's keys
  byId("delete").addEventListener("click", remove);
  [search, byId("kind"), byId("read")].forEach((control) => control.addEventListener("input", filter));
  filters.forEach((button) => button.addEventListener("click", () => {
    filters.forEach((other) => { other.ariaPressed = String(other === button && other.ariaPressed !== "true"); });
    filter();
  }));
  list.addEventListener("scroll", () => {
    if (entries.length < limit || limit >= LONGEST_LIST || list.scrollHeight - list.scrollTop > 3 * list.clientHeight) return;
    limit += PAGE;
    refresh();
  });
  poll();
})();
