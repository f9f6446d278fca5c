// Messages below the worklist.
const { byId, element } = LungLens;

export const button = (text, onclick) => element("button", { onclick }, text);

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
