// What only a scan has: the other two planes and the score curve.
"use strict";

(() => {
  const { clamp, element } = LungLens;
  const PLANE_WIDTH = 384;
  const PLANE_HEIGHT = 256;
  const UNSCALED_ASPECT = 1.4; // roughly a chest, for pictures that say nothing of their spacing

  function sample({ width, height, values }, x, y) {
    if (x < 0 || x > 1 || y < 0 || y > 1) return 0;
    return values[Math.min(height - 1, Math.floor(y * height)) * width + Math.min(width - 1, Math.floor(x * width))];
  }

  /** A scan's views, head first, as something that can be cut along the body. */
  class Volume {
    constructor(views) {
      this.views = views;
      this.toScale = views.every((view) => view.depth_mm != null && view.width_mm && view.height_mm);
      const depths = views.map((view) => (this.toScale ? view.depth_mm : view.slice_index));
      this.length = depths.at(-1) - depths[0];
      this.positions = depths.map((depth) => (depth - depths[0]) / this.length);
    }

    /** The coronal plane at a height in the axial image, or the sagittal at a distance across it. */
    reformat(plane, at, mapOf) {
      const coronal = plane === "coronal";
      const line = (valueAt) => Uint8Array.from({ length: PLANE_WIDTH }, (_, column) => {
        const along = (column + 0.5) / PLANE_WIDTH;
        return coronal ? valueAt(along, at) : valueAt(at, along);
      });
      const heatLine = (view) => {
        const [map, [left, top, right, bottom]] = [mapOf(view), view.region];
        return line((x, y) => (map ? sample(map.raster, (x - left) / (right - left), (y - top) / (bottom - top)) : 0));
      };
      const [first] = this.views;
      return {
        grey: this.stack(this.views.map((view) => line((x, y) => sample(view.grey, x, y)))),
        heat: this.stack(this.views.map(heatLine)),
        region: [0, 0, 1, 1],
        aspect: this.toScale ? (coronal ? first.width_mm : first.height_mm) / this.length : UNSCALED_ASPECT,
        sides: this.toScale && (coronal ? "RL" : "AP"),
      };
    }

    /** Sets each slice's line at its own depth, so that uneven spacing keeps its proportion. */
    stack(lines) {
      const values = new Uint8Array(PLANE_WIDTH * PLANE_HEIGHT);
      for (let row = 0, above = 0; row < PLANE_HEIGHT; row++) {
        const position = (row + 0.5) / PLANE_HEIGHT;
        while (this.positions[above + 1] < position) above++;
        const share = (position - this.positions[above]) / (this.positions[above + 1] - this.positions[above]);
        for (let column = 0; column < PLANE_WIDTH; column++) {
          values[row * PLANE_WIDTH + column] = (1 - share) * lines[above][column] + share * lines[above + 1][column];
        }
      }
      return { width: PLANE_WIDTH, height: PLANE_HEIGHT, values };
    }

    get caption() {
      return this.toScale ? `from ${this.views.length} slices` : "not to scale";
    }
  }

  /** The index of the number nearest to a target. */
  const nearest = (numbers, target) =>
    numbers.reduce((best, number, at) => (Math.abs(number - target) < Math.abs(numbers[best] - target) ? at : best), 0);

  /** Scores over the whole length of the scan, so that what was not read shows too. */
  function scoreCurve(data, onPick) {
    const { slices } = data;
    const last = Math.max(1, (data.slice_count ?? slices.at(-1).index + 1) - 1);
    const scores = slices.map((slice) => slice.score);
    const high = Math.ceil(Math.max(1, ...scores.map(Math.abs)));
    const low = Math.min(...scores) < 0 ? -high : 0;
    const maxImportance = Math.max(0, ...slices.map((slice) => slice.importance ?? 0));
    const mapped = new Set((data.views ?? []).filter((view) => view.maps.length).map((view) => view.slice_index));
    const x = (index) => `${(100 * index) / last}%`;
    const y = (score) => `${(100 * (high - score)) / (high - low)}%`;
    const line = (kind, x1, y1, x2, y2) => element("svg:line", { class: kind, x1, y1, x2, y2 });
    const kindOf = (slice) => `read${slice.dropped ? " dropped" : ""}${mapped.has(slice.index) ? " mapped" : ""}`;

    const cursor = line("cursor", -99, 0, -99, "100%");
    const pick = (event) => {
      const { left, width } = plot.getBoundingClientRect();
      if (event.buttons) onPick(clamp((event.clientX - left) / width, 0, 1) * last);
    };
    const plot = element(
      "svg:svg",
      { role: "img", "aria-label": "Each slice's score, from head to feet", onpointerdown: pick, onpointermove: pick },
      [low, (low + high) / 2, high].flatMap((score) => [
        line("rule", 0, y(score), "100%", y(score)),
        element("svg:text", { x: -8, y: y(score) }, String(score)),
      ]),
      slices.map((slice) => slice.importance > 0 &&
        line("importance", x(slice.index), "100%", x(slice.index), `${100 - (45 * slice.importance) / maxImportance}%`)),
      slices.slice(1).map((slice, at) => line("trace", x(slices[at].index), y(scores[at]), x(slice.index), y(slice.score))),
      cursor,
      slices.map((slice) =>
        element("svg:circle", { class: kindOf(slice), cx: x(slice.index), cy: y(slice.score), r: mapped.has(slice.index) ? 4.5 : 3 })),
    );
    const key = (kind, text) => element("span", { class: `key ${kind}` }, text);
    const keys = element(
      "span", { class: "keys" },
      key("read", "slice score"),
      mapped.size && key("mapped", "has a heatmap"),
      slices.some((slice) => slice.dropped) && key("dropped", "dropped"),
      maxImportance && key("importance", "importance"),
    );
    return {
      node: element("figure", { class: "curve" }, plot, element("figcaption", {}, element("span", {}, "First slice"), keys, element("span", {}, "Last slice"))),
      mark: (index) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, x(index))),
    };
  }

  function sliceCaption(data, view) {
    const slice = data.slices?.find(({ index }) => index === view.slice_index);
    return [
      `Slice ${view.slice_index + 1} of ${data.slice_count}`,
      view.depth_mm != null && `${Math.round(view.depth_mm)} mm`,
      slice ? `score ${slice.score.toFixed(2)}` : "not scored",
      slice?.dropped && "dropped",
      slice?.importance != null && `importance ${slice.importance.toPrecision(2)}`,
    ].filter(Boolean).join(" · ");
  }

  Object.assign(LungLens, { Volume, nearest, scoreCurve, sliceCaption });
})();
