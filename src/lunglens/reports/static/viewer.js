// The viewer of one study, for the offline report and the web app. reports/viewer.py makes its data.
"use strict";
var LungLens = LungLens || {};

(() => {
  const { clamp, element, percent, greyPalette, heatPalette, paint, decodeView, Pane } = LungLens;
  const { Volume, nearest, scoreCurve, sliceCaption, scanAccount } = LungLens;
  const ZOOM_STEP = 1.3;
  const SLIDER_STEP = 0.05;
  const WINDOW_DRAG_PX = 400; // the drag that changes window or level by the whole grey range
  const KINDS = { xray: "X-ray", "ct-slice": "CT slice", "ct-scan": "CT scan" };
  const METHODS = { attribution: "transformer attribution", generic: "generic attention", rollout: "attention rollout", gradcam: "Grad-CAM", eigencam: "Eigen-CAM" };
  const HELP = [
    ["j k", "Next or previous study"],
    ["+ - 0", "Zoom in, zoom out, reset"],
    ["Shift ←↑↓→", "Pan, or drag"],
    ["w W l L", "Window and level, or right-drag"],
    ["h [ ]", "Heatmap on or off, fainter, stronger"],
    ["c", "Next class"],
    ["↑ ↓ t", "Slices, or wheel; next with a heatmap"],
    ["← → , .", "Move the sagittal and coronal planes"],
  ];

  const fileName = (source) => source.split(/[\\/]/).filter(Boolean).at(-1) ?? source;

  /** A worklist's row. It is outside the tab order until the list makes it the chosen one. */
  function studyRow(study, onclick) {
    const name = fileName(study.source);
    const folder = study.source.slice(0, study.source.lastIndexOf(name));
    return element(
      "button", { class: `study ${study.group}`, title: study.source, tabindex: -1, onclick },
      element("b", {}, name),
      element("span", { class: "finding" }, study.finding != null && percent(study.finding)),
      element("span", { class: "verdict" }, study.headline),
      element("span", { class: "kind" }, KINDS[study.kind]),
      folder && element("span", { class: "folder" }, element("bdi", {}, folder)),
    );
  }

  function answerPanel(data) {
    const bar = ([label, probability]) => element(
      "label", { class: `probability${data.possible.includes(label) ? " possible" : ""}` },
      element("span", {}, data.label_texts[label]),
      element("b", {}, percent(probability)),
      element("progress", { value: probability }),
    );
    const identifiers = [["Source", data.source], ["Id", data.id], ["Study UID", data.study_uid], ["Series UID", data.series_uid], ["Instance UID", data.instance_uid]];
    return element(
      "section", { class: `answer ${data.group}` },
      element("p", { class: "name" }, element("span", { class: "badge" }, data.group_text), " ", [KINDS[data.kind], fileName(data.source)].filter(Boolean).join(" · ")),
      element("h2", {}, data.headline.split(" ").flatMap((word) => [element("span", {}, word), " "])),
      element("p", {}, data.reason),
      data.notes.map((note) => element("p", { class: "notice warn" }, note)),
      Object.entries(data.probabilities ?? {}).map(bar),
      scanAccount(data),
      element("details", {}, element("summary", {}, "Source and identifiers"), definitions(identifiers.filter(([, text]) => text))),
    );
  }

  const definitions = (pairs, attributes = {}) =>
    element("dl", attributes, pairs.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));

  class Viewer {
    views = [];
    extra = element("div", { class: "extra" }); // for the page's own additions to the side panel

    constructor(root) {
      this.panes = {
        axial: this.pane("Image", (place) => { this.cross = place; }),
        coronal: this.pane("Coronal view", ([x, depth]) => { this.cross[0] = x; this.at = nearest(this.volume.places, depth); }),
        sagittal: this.pane("Sagittal view", ([y, depth]) => { this.cross[1] = y; this.at = nearest(this.volume.places, depth); }),
      };
      this.scale = element("div", { class: "scale" });
      this.panes.axial.node.append(this.scale, this.zoomButtons());
      this.paneGrid = element("div", { class: "panes" }, Object.values(this.panes).map((pane) => pane.node));
      this.blank = element("p", { class: "blank" });
      this.curveBox = element("div");
      this.answer = element("div", { "aria-live": "polite" });
      this.tools = this.toolbar();
      const help = element("details", { class: "help" }, element("summary", {}, "Keyboard and mouse"), definitions(HELP, { class: "keyboard" }));
      root.classList.add("viewer");
      root.replaceChildren(
        element("div", { class: "stage" }, this.paneGrid, this.blank, this.curveBox, this.tools),
        element("aside", { class: "side" }, this.answer, this.extra, help),
      );
      document.addEventListener("keydown", (event) => root.offsetParent && this.press(event));
      this.message("");
    }

    pane(name, pick) {
      return new Pane(name, {
        onPick: (place) => { if (this.volume) { pick(place); this.draw(); } },
        onScroll: (slices) => { this.goTo(this.at + slices); return this.views.length > 1; },
        onWindow: (right, down) => { this.nudge("width", right / WINDOW_DRAG_PX); this.nudge("level", down / WINDOW_DRAG_PX); },
      });
    }

    zoomButtons() {
      const button = (text, title, onclick) => element("button", { title, "aria-label": title, onclick }, text);
      return element(
        "div", { class: "zoom" },
        button("+", "Zoom in", () => this.zoom(ZOOM_STEP)),
        button("−", "Zoom out", () => this.zoom(1 / ZOOM_STEP)),
        button("↺", "Reset the view", () => this.reset()),
      );
    }

    toolbar() {
      const oninput = () => this.draw();
      const slider = (name, min, max) => element("input", { name, type: "range", min, max, step: 0.01, oninput });
      const labelled = (text, control) => element("label", {}, text, control);
      const controls = (this.controls = {
        shown: element("input", { name: "heatmap", type: "checkbox", checked: "", oninput }),
        opacity: slider("opacity", 0, 1),
        label: element("select", { name: "class", "aria-label": "Heatmap class", oninput }),
        colours: element("select", { name: "colours", "aria-label": "Colour map", oninput }),
        width: slider("window", 0.05, 2),
        level: slider("level", 0, 1),
      });
      controls.opacity.setAttribute("aria-label", "Heatmap opacity");
      this.heatTools = element("div", {}, element("label", {}, controls.shown, "Heatmap"), controls.opacity, controls.label, controls.colours);
      return element(
        "div", { class: "tools" },
        this.heatTools,
        element("div", {}, labelled("Window", controls.width), labelled("Level", controls.level)),
      );
    }

    /** Shows a line of text in place of a study. */
    message(text) {
      this.data = this.curve = this.volume = null;
      this.views = [];
      this.blank.textContent = text;
      this.answer.replaceChildren();
      this.curveBox.replaceChildren();
      this.layOut();
    }

    /** Shows a study. `data.missing` says why it has no images, where that is not plain. */
    async show(data) {
      this.message("");
      this.data = data;
      this.answer.replaceChildren(answerPanel(data));
      const views = await Promise.all((data.views ?? []).map(decodeView));
      if (this.data !== data) return; // another study was chosen meanwhile
      this.views = views;
      this.blank.textContent = data.missing ?? (data.group === "unscreened" ? "This study was not screened." : "No image was kept for this study.");
      if (data.slices?.length) {
        this.curve = scoreCurve(data, (index) => this.goTo(nearest(views.map((view) => view.slice_index), index)));
        this.curveBox.replaceChildren(this.curve.node);
      }
      this.volume = views.length > 1 ? new Volume(views) : null;
      this.layOut();
      if (views.length) {
        this.offerMaps();
        this.at = data.first_view;
        this.cross = hottestPlace(views[this.at]);
        this.reset();
      }
    }

    layOut() {
      this.paneGrid.hidden = this.tools.hidden = !this.views.length;
      this.blank.hidden = this.views.length > 0;
      this.paneGrid.classList.toggle("three", Boolean(this.volume));
    }

    offerMaps() {
      const { controls, data, views } = this;
      const maps = [views[data.first_view], ...views].flatMap((view) => view.maps);
      const texts = new Map(maps.map((map) => [map.label, map.text]));
      controls.label.replaceChildren(...[...texts].map(([label, text]) => new Option(text, label)));
      controls.label.hidden = texts.size < 2;
      this.heatTools.hidden = !texts.size;
      if (!controls.colours.length) { // from then on the reader's choices hold from study to study
        controls.colours.append(...Object.keys(data.colours.maps).map((name) => new Option(name)));
        controls.colours.value = data.colours.chosen;
        controls.opacity.value = data.colours.opacity;
      }
    }

    reset() {
      this.controls.width.value = 1;
      this.controls.level.value = 0.5;
      Object.values(this.panes).forEach((pane) => pane.reset());
      this.draw();
    }

    zoom(factor) {
      this.panes.axial.zoomBy(factor);
    }

    nudge(name, by) {
      this.controls[name].valueAsNumber += by;
      this.draw();
    }

    goTo(at) {
      this.at = clamp(at, 0, this.views.length - 1);
      this.draw();
    }

    draw() {
      const { controls, data, panes, volume } = this;
      const view = this.views[this.at];
      if (!view) return;
      const stops = data.colours.maps[controls.colours.value];
      const look = {
        greys: greyPalette(controls.level.valueAsNumber, controls.width.valueAsNumber),
        heats: heatPalette(stops, data.colours.fade_below),
        opacity: controls.opacity.valueAsNumber,
      };
      const mapOf = ({ maps }) => controls.shown.checked && (maps.find(({ label }) => label === controls.label.value) ?? maps[0]);
      const map = mapOf(view);
      panes.axial.show({ ...view, heat: map?.raster, cross: volume && this.cross, sides: volume?.toScale && "RL" }, look);
      panes.axial.caption.textContent = view.slice_index == null ? "" : sliceCaption(data, view);
      this.scale.hidden = !map;
      if (map) {
        const ramp = paint({ width: 256, height: 1, values: [...Array(256).keys()] }, heatPalette(stops, 0));
        const method = data.map_method && ` (${METHODS[data.map_method] ?? data.map_method})`;
        this.scale.replaceChildren(element("span", {}, `Relevance: ${map.text}`, method), "0", ramp, "1");
      }
      this.curve?.mark(view.slice_index);
      if (!volume) return;
      const [x, y] = this.cross;
      for (const [plane, name, at, across] of [["coronal", "Coronal", y, x], ["sagittal", "Sagittal", x, y]]) {
        panes[plane].show({ ...volume.cut(plane, at, mapOf), cross: [across, volume.places[this.at]] }, look);
        panes[plane].caption.textContent = `${name} · ${volume.basis}`;
      }
    }

    press(event) {
      const { target } = event;
      const typing = target.matches("textarea, select, input:not([type=range], [type=checkbox])");
      const sliding = target.matches("[type=range]") && event.key.length > 1;
      if (typing || sliding || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
      const action = this.views.length && this.actions(event.shiftKey)[event.key];
      if (!action) return;
      event.preventDefault();
      action();
    }

    actions(shifted) {
      const { controls, panes: { axial }, views } = this;
      const moveCross = (axis, steps) => { this.cross[axis] = clamp(this.cross[axis] + steps / 64, 0, 1); this.draw(); };
      const arrow = (right, down) => () => {
        if (shifted || !this.volume) axial.panBy(right / 10 / axial.zoom, down / 10 / axial.zoom);
        else if (down) this.goTo(this.at + down);
        else moveCross(0, right);
      };
      const mapped = [...views.keys()].filter((at) => views[at].maps.length);
      return {
        "+": () => this.zoom(ZOOM_STEP),
        "=": () => this.zoom(ZOOM_STEP),
        "-": () => this.zoom(1 / ZOOM_STEP),
        0: () => this.reset(),
        w: () => this.nudge("width", -SLIDER_STEP),
        W: () => this.nudge("width", SLIDER_STEP),
        l: () => this.nudge("level", -SLIDER_STEP),
        L: () => this.nudge("level", SLIDER_STEP),
        "[": () => this.nudge("opacity", -2 * SLIDER_STEP),
        "]": () => this.nudge("opacity", 2 * SLIDER_STEP),
        h: () => controls.shown.click(),
        c: () => { controls.label.selectedIndex = (controls.label.selectedIndex + 1) % controls.label.length; this.draw(); },
        t: () => this.goTo(mapped.find((at) => at > this.at) ?? mapped[0] ?? this.at),
        ",": () => moveCross(1, -1),
        ".": () => moveCross(1, 1),
        ArrowLeft: arrow(-1, 0),
        ArrowRight: arrow(1, 0),
        ArrowUp: arrow(0, -1),
        ArrowDown: arrow(0, 1),
        PageUp: () => this.goTo(this.at - 5),
        PageDown: () => this.goTo(this.at + 5),
      };
    }
  }

  /** Where the other two planes first cut: through the peak of the map. */
  function hottestPlace({ maps: [map], region: [left, top, right, bottom] }) {
    if (!map) return [0.5, 0.5];
    const { width, height, values } = map.raster;
    const at = nearest(values, 255);
    return [left + ((right - left) * (at % width)) / width, top + ((bottom - top) * Math.floor(at / width)) / height];
  }

  Object.assign(LungLens, { KINDS, fileName, studyRow, createViewer: (root) => new Viewer(root) });
})();
