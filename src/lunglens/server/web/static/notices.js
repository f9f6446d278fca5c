// Messages below the worklist.
const { byId, element } = LungLens;

// The second click of a double click would land on whichever message has moved into the place.
export const button = (text, action) => element("button", { onclick: (event) => event.detail > 1 || action() }, text);

/** Shows a message until it is dismissed, and returns its element. `level` is good, warn or bad. */
export function notify(level, text, { area = "notices", details, onRetry, onDismiss } = {}) {
  const dismiss = () => {
    notice.remove();
    onDismiss?.();
  };
  const notice = element(
    "div", { class: `notice ${level}`, role: level === "bad" ? "alert" : "status" },
    element("p", {}, text),
    details,
    element("span", { class: "buttons" }, onRetry && button("Try again", onRetry), button("Dismiss", dismiss)),
  );
  byId(area).prepend(notice);
  notice.closest(".messages").scrollTop = 0;
  return notice;
}
