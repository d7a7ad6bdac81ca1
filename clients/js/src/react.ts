"use client";

import {
  createContext,
  createElement,
  useContext,
  useEffect,
  useMemo,
  useRef,
  useState,
  useSyncExternalStore,
  type ReactElement,
  type ReactNode,
} from "react";

import type { Client } from "./client.js";
import { Slot } from "./slot.js";
import type { Choice, ChooseOptions, Unit } from "./types.js";
import { whenInView } from "./view.js";

export interface FanmillProviderProps {
  client: Client;
  /** Previews that a server made for this visitor. The page asks for any others itself. */
  choices?: readonly Choice[];
  /** The unit of the page's own previews. The default is the client's anonymous id. */
  unit?: Unit;
  children?: ReactNode;
}

export type UseChoiceOptions<Payload = unknown> = Pick<
  ChooseOptions<Payload>,
  "default" | "defaultPayload" | "attributes"
>;

export interface ShownChoice<Payload = unknown> extends Pick<
  Choice<Payload>,
  "arm" | "payload" | "reason"
> {
  /** Undefined while the choice is loading. */
  unit: string | undefined;
  /** True until the page's own preview has an answer. Meanwhile `arm` is the default. */
  loading: boolean;
  /** Put this ref on an element that every arm has. The decision is stored once that is in view. */
  ref: (element: Element | null) => void;
}

interface Shared extends Omit<FanmillProviderProps, "children"> {
  slotOf(key: string, given: Choice | undefined): Slot;
}

const Context = createContext<Shared | undefined>(undefined);

function slotsOf(client: Client): Shared["slotOf"] {
  const slots = new Map<string, Slot>();
  return (key, given) => {
    if (!slots.has(key)) slots.set(key, new Slot(client, given));
    return slots.get(key)!;
  };
}

export function FanmillProvider(props: FanmillProviderProps): ReactElement {
  const { client, choices, unit, children } = props;
  const slotOf = useMemo(() => slotsOf(client), [client]);
  const value = useMemo(() => ({ client, choices, unit, slotOf }), [client, choices, unit, slotOf]);
  return createElement(Context.Provider, { value }, children);
}

function useShared(): Shared {
  const shared = useContext(Context);
  if (!shared) throw new Error("Fanmill: this hook needs a <FanmillProvider> above it");
  return shared;
}

/** The provider's client, for rewards. */
export function useClient(): Client {
  return useShared().client;
}

export function useChoice<Payload = unknown>(
  experiment: string,
  options: UseChoiceOptions<Payload>,
): ShownChoice<Payload> {
  const { choices, unit, slotOf } = useShared();
  const given = choices?.find((choice) => choice.experiment === experiment);
  // The key goes by content, since a parent may make equal objects anew in every render.
  const key = JSON.stringify(given ?? [experiment, String(unit ?? "")]);
  const attributes = JSON.stringify(options.attributes);
  const slot = slotOf(key, given);
  // A part that hydrates late starts from what the server rendered, whatever has happened since.
  const choice = useSyncExternalStore(slot.subscribe, slot.current, () => given);
  const [element, ref] = useState<Element | null>(null);

  const latest = useRef(options);
  useEffect(() => {
    latest.current = options;
  });

  const isGiven = !!given;
  useEffect(() => {
    if (!isGiven) slot.preview(experiment, { ...latest.current, unit });
  }, [slot, isGiven, experiment, unit, attributes]);

  useEffect(() => {
    if (!element || !choice?.ticket) return undefined;
    return whenInView(element, () => slot.redeem(choice, latest.current.attributes));
  }, [slot, element, choice]);

  const waiting = { arm: options.default, payload: options.defaultPayload ?? null };
  const { arm, payload, reason } = choice ?? { ...waiting, reason: "fallback" };
  return { arm, payload: payload as Payload, reason, unit: choice?.unit, loading: !choice, ref };
}
