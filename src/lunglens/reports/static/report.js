// The offline report's worklist. Rows are built a page at a time, and images load when chosen.
"use strict";

(() => {
  const { element, studyRow, KINDS } = LungLens;
  const PAGE = 100;
  const byId = (id) => document.getElementById(id);
  const all = JSON.parse(byId("results").textContent);
  const [list, search] = [byId("studies"), byId("search")];
  const filters = [...document.querySelectorAll("[data-group]")];
  const models = [...document.querySelectorAll(".model")];
  const viewer = LungLens.createViewer(byId("viewer"));
  let shown = all;
  let chosen = null;

  function addPage() {
    const from = list.children.length;
    list.append(...shown.slice(from, from + PAGE).map((study, offset) => studyRow(study, () => choose(from + offset))));
  }

  function choose(at) {
    if (!shown[at]) return;
    if (at >= list.children.length) addPage();
    const [before, now] = [list.querySelector("[aria-current]"), list.children[at]];
    before?.removeAttribute("aria-current");
    before?.setAttribute("tabindex", -1);
    now.setAttribute("aria-current", true);
    now.setAttribute("tabindex", 0);
    if (list.contains(document.activeElement)) now.focus();
    now.scrollIntoView({ block: "nearest" });
    open(shown[at]);
  }

  function open(study) {
    chosen = study;
    models.forEach((model) => { model.hidden = model.dataset.sha256 !== study.model?.sha256; });
    const embedded = byId(`images-${study.id}`);
    if (embedded) return LungLens.receiveImages(JSON.parse(embedded.textContent));
    const folder = list.dataset.images;
    if (!folder || study.group === "unscreened") return viewer.show(study);
    viewer.show({ ...study, missing: "Loading…" });
    const script = element("script", { src: `${folder}/${encodeURIComponent(study.id)}.js` });
    script.onload = () => script.remove();
    script.onerror = () => chosen === study &&
      viewer.show({ ...study, missing: `This study's images are in the folder ${folder}, which must lie beside the report.` });
    document.head.append(script);
  }

  LungLens.receiveImages = (images) => images.id === chosen?.id && viewer.show({ ...chosen, ...images });

  function filter() {
    const groups = filters.filter((button) => button.ariaPressed === "true").map((button) => button.dataset.group);
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = (study) => (study.text ??= [
      study.source, study.id, study.headline, KINDS[study.kind], study.study_uid, study.series_uid, study.instance_uid,
    ].join(" ").toLowerCase());
    shown = all.filter((study) => (!groups.length || groups.includes(study.group)) && words.every((word) => textOf(study).includes(word)));
    byId("shown").textContent = shown.length === all.length ? "Most worrying first" : `${shown.length} of ${all.length}`;
    list.replaceChildren();
    if (shown.length) return choose(0);
    chosen = null;
    models.forEach((model) => { model.hidden = true; });
    viewer.message("No study matches.");
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    if (event.target === search) {
      if (event.key === "Enter") list.querySelector("[aria-current]")?.focus();
      return;
    }
    const arrows = list.contains(event.target) && !event.shiftKey ? { ArrowDown: 1, ArrowUp: -1 } : {};
    const step = { j: 1, k: -1, ...arrows }[event.key];
    if (step) choose(shown.indexOf(chosen) + step);
    else if (event.key === "/") search.focus();
    else return;
    event.preventDefault();
  }

  viewer.extra.append(...models);
  document.addEventListener("keydown", onKey, { capture: true }); // ahead of the viewer's keys
  search.addEventListener("input", filter);
  list.addEventListener("scroll", () => list.scrollHeight - list.scrollTop < 3 * list.clientHeight && addPage());
  filters.forEach((button) => button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    filter();
  }));
  filter();
})();
