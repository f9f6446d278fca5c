// The viewer of one study, for the offline report and the web app. reports/viewer.py makes its data.
"use strict";

(() => {
  const { clamp, definitions, element, isShortcut, greyLut, heatLut, paint, decodeView, Pane } = LungLens;
  const { Volume, nearest, scoreCurve, sliceCaption, answerPanel } = LungLens;
  const ZOOM_STEP = 1.3;
  const SLIDER_STEP = 0.05;
  const CROSSHAIR_STEP = 1 / 64; // of the image
  const PAN_STEP = 0.1; // of the pane
  const PAGE_SLICES = 5;
  const WINDOW_DRAG_PX = 400; // the drag that changes window or level by the whole grey range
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

  class Viewer {
    views = [];
    modelCards = [...document.querySelectorAll(".model")];

    /** `sections` are the page's own additions to the side panel. */
    constructor(root, ...sections) {
      this.panes = {
        axial: this.pane("Image", (position) => { this.crosshair = position; }),
        coronal: this.pane("Coronal view", ([x, depth]) => { this.crosshair[0] = x; this.index = nearest(this.volume.positions, depth); }),
        sagittal: this.pane("Sagittal view", ([y, depth]) => { this.crosshair[1] = y; this.index = nearest(this.volume.positions, depth); }),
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
        element("aside", { class: "side" }, this.answer, sections, this.modelCards, help),
      );
      document.addEventListener("keydown", (event) => this.onKey(event));
      this.message();
    }

    pane(name, pick) {
      return new Pane(name, {
        onPick: (position) => { if (this.volume) { pick(position); this.draw(); } },
        onScroll: (slices) => { this.goTo(this.index + slices); return this.views.length > 1; },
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
      // With a step, the small moves of a slow right-drag would each be rounded away.
      const slider = (name, min, max) => element("input", { name, type: "range", min, max, step: "any", oninput });
      const labelled = (text, control) => element("label", {}, text, control);
      const controls = (this.controls = {
        heatmap: element("input", { name: "heatmap", type: "checkbox", checked: "", oninput }),
        opacity: slider("opacity", 0, 1),
        label: element("select", { name: "class", "aria-label": "Heatmap class", oninput }),
        colours: element("select", { name: "colours", "aria-label": "Colour map", oninput }),
        width: slider("window", 0.05, 2),
        level: slider("level", 0, 1),
      });
      controls.opacity.setAttribute("aria-label", "Heatmap opacity");
      this.heatTools = element("div", {}, element("label", {}, controls.heatmap, "Heatmap"), controls.opacity, controls.label, controls.colours);
      return element(
        "div", { class: "tools" },
        this.heatTools,
        element("div", {}, labelled("Window", controls.width), labelled("Level", controls.level)),
      );
    }

    /** Shows text, and any controls, in place of a study. */
    message(...content) {
      this.data = this.curve = this.volume = null;
      this.views = [];
      this.blank.replaceChildren(...content);
      this.answer.replaceChildren();
      this.curveBox.replaceChildren();
      this.modelCards.forEach((card) => { card.hidden = true; });
      this.layOut();
    }

    /** Shows a study's answer and images at one moment. `noImage` is the text for a study without any. */
    async show(data, noImage = data.triage === "not-screened" ? "This study was not screened." : "No image is stored for this study.") {
      this.message("Loading…");
      this.data = data;
      const decoded = await Promise.all((data.views ?? []).map(decodeView)).catch(() => null);
      if (this.data !== data) return; // another study was chosen meanwhile
      const views = (this.views = decoded ?? []);
      this.blank.textContent = decoded ? noImage : "This study's image is damaged.";
      this.answer.replaceChildren(answerPanel(data));
      this.modelCards.forEach((card) => { card.hidden = card.dataset.sha256 !== data.model?.sha256; });
      if (data.slices?.length) {
        this.curve = scoreCurve(data, (index) => this.goTo(nearest(views.map((view) => view.slice_index), index)));
        this.curveBox.replaceChildren(this.curve.node);
      }
      this.volume = views.length > 1 ? new Volume(views) : null;
      this.layOut();
      if (views.length) {
        this.listHeatmaps();
        this.index = data.first_view;
        this.crosshair = peakPosition(views[this.index]);
        this.reset();
      }
    }

    layOut() {
      this.paneGrid.hidden = this.tools.hidden = !this.views.length;
      this.blank.hidden = this.views.length > 0;
      this.paneGrid.classList.toggle("three", Boolean(this.volume));
    }

    listHeatmaps() {
      const { controls, data, views } = this;
      const maps = [views[data.first_view], ...views].flatMap((view) => view.maps);
      const texts = new Map(maps.map((map) => [map.label, map.text]));
      // Labels of one group differ only at the end of their text, which the narrow control would cut off.
      controls.label.replaceChildren(...[...texts].map(([label, text]) => new Option(text.endsWith(`(${label})`) ? label : text, label)));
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
      this.index = clamp(at, 0, this.views.length - 1);
      this.draw();
    }

    draw() {
      const { controls, data, panes, volume } = this;
      const view = this.views[this.index];
      if (!view) return;
      const stops = data.colours.maps[controls.colours.value];
      const display = {
        greyLut: greyLut(controls.level.valueAsNumber, controls.width.valueAsNumber),
        heatLut: heatLut(stops, data.colours.fade_below),
        opacity: controls.opacity.valueAsNumber,
      };
      const mapOf = ({ maps }) => controls.heatmap.checked && (maps.find(({ label }) => label === controls.label.value) ?? maps[0]);
      const map = mapOf(view);
      panes.axial.show({ ...view, heat: map?.raster, crosshair: volume && this.crosshair, sides: volume?.toScale && "RL" }, display);
      panes.axial.caption.textContent = view.slice_index == null ? "" : sliceCaption(data, view);
      this.scale.hidden = !map;
      if (map) {
        const ramp = paint({ width: 256, height: 1, values: [...Array(256).keys()] }, heatLut(stops, 0));
        const method = data.map_method && ` · ${METHODS[data.map_method] ?? data.map_method}`;
        this.scale.replaceChildren(element("span", {}, `Relevance: ${map.text}`, method), "0", ramp, "1");
      }
      this.curve?.mark(view.slice_index);
      if (!volume) return;
      const [x, y] = this.crosshair;
      for (const [plane, name, at, across] of [["coronal", "Coronal", y, x], ["sagittal", "Sagittal", x, y]]) {
        panes[plane].show({ ...volume.reformat(plane, at, mapOf), crosshair: [across, volume.positions[this.index]] }, display);
        panes[plane].caption.textContent = `${name} · ${volume.caption}`;
      }
    }

    onKey(event) {
      const { target } = event;
      const typing = target.matches("textarea, select, input:not([type=range], [type=checkbox])");
      const sliding = target.matches("[type=range]") && event.key.length > 1;
      if (typing || sliding || event.defaultPrevented || isShortcut(event)) return;
      const action = this.views.length && this.keyActions(event.shiftKey)[event.key];
      if (!action) return;
      event.preventDefault();
      action();
    }

    keyActions(shifted) {
      const { controls, panes: { axial }, views } = this;
      const moveCrosshair = (axis, steps) => { this.crosshair[axis] = clamp(this.crosshair[axis] + steps * CROSSHAIR_STEP, 0, 1); this.draw(); };
      const arrow = (right, down) => () => {
        if (shifted || !this.volume) axial.panBy((right * PAN_STEP) / axial.zoom, (down * PAN_STEP) / axial.zoom);
        else if (down) this.goTo(this.index + down);
        else moveCrosshair(0, right);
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
        h: () => controls.heatmap.click(),
        c: () => { controls.label.selectedIndex = (controls.label.selectedIndex + 1) % controls.label.length; this.draw(); },
        t: () => this.goTo(mapped.find((at) => at > this.index) ?? mapped[0] ?? this.index),
        ",": () => moveCrosshair(1, -1),
        ".": () => moveCrosshair(1, 1),
        ArrowLeft: arrow(-1, 0),
        ArrowRight: arrow(1, 0),
        ArrowUp: arrow(0, -1),
        ArrowDown: arrow(0, 1),
        PageUp: () => this.goTo(this.index - PAGE_SLICES),
        PageDown: () => this.goTo(this.index + PAGE_SLICES),
      };
    }
  }

  /** Where the other two planes first cut: through the peak of the map. */
  function peakPosition({ maps: [map], region: [left, top, right, bottom] }) {
    if (!map) return [0.5, 0.5];
    const { width, height, values } = map.raster;
    const at = nearest(values, 255);
    return [left + ((right - left) * (at % width)) / width, top + ((bottom - top) * Math.floor(at / width)) / height];
  }

  LungLens.Viewer = Viewer;
})();
