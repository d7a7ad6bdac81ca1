// Running the experiments that a page marks with `data-fanmill-` attributes.
//
// The page is written with its controls showing and the other arms `hidden`, so it is right if this
// script never runs. The page's style, from the Code tab, hides each place until it has its arm.
// This script adds no style: that would come too late, and a Content-Security-Policy may forbid it.

import type { Client } from "./client.js";
import { Failure } from "./failure.js";
import { Slot } from "./slot.js";
import type { Choice } from "./types.js";
import { boxesOf, isVisible, whenInView } from "./view.js";
import { watchVisitor } from "./visitor.js";

const PLACE = "[data-fanmill-experiment]";
const SHOWN = "data-fanmill-shown";
const WAIT = "fanmill-wait";

const hasStyle = (place: HTMLElement) => getComputedStyle(place).animationName === WAIT;

/** Whether the style has stopped waiting, so that the visitor may have seen the control. */
const waitIsOver = (place: HTMLElement) => hasStyle(place) && boxesOf(place).some(isVisible);

const armsIn = (place: HTMLElement) =>
  [...place.querySelectorAll<HTMLElement>("[data-fanmill-arm]")].filter(
    (arm) => arm.closest(PLACE) === place,
  );

/** One visitor's choice in one experiment. `late` if it came after the control was shown. */
interface Test {
  slot: Slot;
  late?: boolean;
}

class Places {
  #client: Client;
  #visitor: string | undefined;
  #tests = new Map<string, Test>();
  #writtenHidden = new WeakMap<HTMLElement, boolean>();
  #watched = new Map<HTMLElement, { choice: Choice; cancel(): void }>();

  constructor(client: Client) {
    this.#client = client;
  }

  /** Brings every place in line with its choice. It is called after any change to either. */
  update = (): void => {
    if (this.#visitor !== this.#client.anonymousId) this.#tests.clear();
    this.#visitor = this.#client.anonymousId;
    const places = [...document.querySelectorAll<HTMLElement>(PLACE)];
    const tests = places.map((place) => this.#testOf(place.dataset.fanmillExperiment!));
    for (const [place, { choice, cancel }] of this.#watched) {
      if (tests[places.indexOf(place)]?.slot.current() === choice) continue;
      cancel();
      this.#watched.delete(place);
    }
    places.forEach((place, n) => {
      const test = tests[n]!;
      if (!test.slot.current()) return;
      test.late ??= places.some((other, m) => tests[m] === test && waitIsOver(other));
      this.#show(place, test);
    });
  };

  #testOf(experiment: string): Test {
    if (!this.#tests.has(experiment)) {
      const slot = new Slot(this.#client);
      this.#tests.set(experiment, { slot });
      slot.subscribe(this.update);
      // No element is marked with the empty arm, which leaves the page as it was written.
      slot.preview(experiment, { default: "" });
    }
    return this.#tests.get(experiment)!;
  }

  #show(place: HTMLElement, { slot, late }: Test): void {
    const choice = slot.current()!;
    const { warn } = this.#client;
    const arms = armsIn(place);
    const isChosen = (arm: HTMLElement) => arm.dataset.fanmillArm === choice.arm;
    const shows = !late && arms.some(isChosen);
    if (!shows && choice.arm) {
      // The rest of the place may not have been parsed yet.
      if (!late && document.readyState === "loading") return;
      const failure = late
        ? new Failure("too_late", "the arm came after the control was shown")
        : new Failure("no_element", `no element has data-fanmill-arm="${choice.arm}"`);
      warn(`\`${choice.experiment}\` shows its control and counts nobody`, failure, Infinity);
    }
    if (!place.hasAttribute(SHOWN) && !hasStyle(place)) {
      const failure = new Failure("no_style", "the page lacks the style from the Code tab");
      warn("the control may be seen before a variant", failure, Infinity);
    }
    for (const arm of arms) {
      if (!this.#writtenHidden.has(arm)) this.#writtenHidden.set(arm, arm.hidden);
      arm.hidden = shows ? !isChosen(arm) : this.#writtenHidden.get(arm)!;
    }
    place.setAttribute(SHOWN, shows ? choice.arm : "");
    if (shows && choice.ticket && !this.#watched.has(place)) {
      const cancel = whenInView(place, () => slot.redeem(choice), warn);
      this.#watched.set(place, { choice, cancel });
    }
  }
}

/** A form acts when it is submitted, and any other element when it is clicked. */
function act(client: Client, { type, target, button }: Event & { button?: number }): void {
  const marked = "[data-fanmill-reward],[data-fanmill-event],[data-fanmill-consent]";
  const element = target instanceof Element ? target.closest<HTMLElement>(marked) : null;
  if (!element || element.matches("form") !== (type === "submit")) return;
  // Of the other buttons, only the middle one follows a link.
  if (type === "auxclick" && !(button === 1 && element.matches("a"))) return;
  const { fanmillConsent, fanmillReward, fanmillEvent, fanmillValue } = element.dataset;
  const options = { value: fanmillValue ? Number(fanmillValue) : undefined };
  if (fanmillConsent) client.setConsent(fanmillConsent === "true");
  if (fanmillReward) client.reward(fanmillReward, options);
  if (fanmillEvent) client.track(fanmillEvent, options);
}

export function runMarkup(client: Client): void {
  const { update } = new Places(client);
  const attributeFilter = ["data-fanmill-experiment", "data-fanmill-arm"];
  const changes = { childList: true, subtree: true, attributeFilter };
  new MutationObserver(update).observe(document, changes);
  document.addEventListener("readystatechange", update);
  watchVisitor(client.identity, update);
  update();
  for (const type of ["click", "auxclick", "submit"]) {
    // In the capture phase, so that no handler of the page can keep the event from us.
    addEventListener(type, (event) => act(client, event), true);
  }
}
