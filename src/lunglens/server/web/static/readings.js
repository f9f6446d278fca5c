// Saving readings. Each is pending until the server confirms it; one that fails stays in sight until it is dealt with.
import { request } from "./api.js";
import { notify } from "./notices.js";

const REPLACED = "The study was screened again meanwhile. Read it again.";

export const labelText = (label) => label.replaceAll("|", " or ");

export class Readings {
  pending = new Map(); // study id -> the last reading given, as {label, settled}
  failed = new Map(); // study id -> {label, screenedAt, cause, onRetry, notice}

  /** `onChange` gets the study's new worklist entry if the server gave one. */
  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("beforeunload", (event) => (this.pending.size || this.failed.size) && event.preventDefault());
  }

  /** Gives a label, or null for none, to a study as the reader saw it: `seen` is its entry at that time. */
  save(seen, label) {
    const earlier = this.pending.get(seen.id);
    const reading = { label };
    this.pending.set(seen.id, reading);
    this.forget(seen.id);
    const isLast = () => this.pending.get(seen.id) === reading;
    // One request at a time for each study, so that a correction cannot overtake what it corrects.
    reading.settled = Promise.resolve(earlier?.settled).then(async () => {
      if (!isLast()) return;
      const { entry, error } = await this.#send(seen, label).then((entry) => ({ entry }), (error) => ({ error }));
      if (isLast()) {
        this.pending.delete(seen.id);
        const canRetry = ![404, 409].includes(error?.status);
        if (error) this.fail(seen, label, error.message, canRetry && (() => this.save(seen, label)));
      }
      this.onChange(entry);
    });
    this.onChange();
  }

  #send(seen, label) {
    const path = `results/${seen.id}/reading`;
    return label === null ? request("DELETE", path) : request("PUT", path, { label, screened_at: seen.screened_at });
  }

  /** Says that a reading was not saved, and why. `label` is undefined if it was refused before it had one. */
  fail({ id, source, screened_at: screenedAt }, label, cause, onRetry) {
    this.forget(id);
    const what = label ? `“${labelText(label)}” for ${source}` : `the reading of ${source}`;
    const onDismiss = () => {
      this.forget(id);
      this.onChange();
    };
    this.failed.set(id, { label, screenedAt, cause, onRetry, notice: notify("bad", `Not saved: ${what}. ${cause}`, { onRetry, onDismiss }) });
    this.onChange();
  }

  /** Checks a failure against a fresh entry: it may be past retrying, or only the server's reply was lost. */
  reconcile(entry) {
    const failure = this.failed.get(entry.id);
    if (!failure?.onRetry) return;
    if (failure.screenedAt !== entry.screened_at) this.fail(entry, failure.label, REPLACED);
    else if (failure.label === entry.reading) this.forget(entry.id);
  }

  forget(id) {
    this.failed.get(id)?.notice.remove();
    this.failed.delete(id);
  }
}
