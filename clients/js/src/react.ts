"use client";

import {
  createContext,
  createElement,
  useCallback,
  useContext,
  useEffect,
  useInsertionEffect,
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
import { nameVisitor, watchVisitor } from "./visitor.js";

export interface FanmillProviderProps {
  client: Client;
  /** Previews that a server made for this visitor. The page asks for any others itself. */
  choices?: readonly Choice[];
  /** The visitor, for previews and for calls that name no unit. The default is the anonymous id. */
  unit?: Unit | null;
  /** True while you do not yet know whether there is a `unit`. Nobody is counted meanwhile. */
  loading?: boolean;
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
  /** Undefined while the choice is loading, and for a visitor who has no id. */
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
  const { client, choices, unit, loading = false, children } = props;
  const slotOf = useMemo(() => slotsOf(client), [client]);
  const value = useMemo(
    () => ({ client, choices, unit, loading, slotOf }),
    [client, choices, unit, loading, slotOf],
  );
  // This kind of effect runs before the children's own, which may send rewards.
  useInsertionEffect(() => {
    if (unit == null && !loading) return undefined;
    return nameVisitor(client.identity, unit ?? undefined, loading);
  }, [client, unit, loading]);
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

/**
 * The visitor's id, and the server's preview if that is for this visitor. The id is empty if there
 * is none, and null until it is known.
 */
function useVisitor(experiment: string): [string | null, Choice | undefined] {
  const { client, choices, unit, loading } = useShared();
  const { identity } = client;
  const anonymousId = useSyncExternalStore(
    useCallback((listener) => watchVisitor(identity, listener), [identity]),
    () => identity.anonymousId ?? "",
    () => null,
  );
  const named = unit == null || loading ? undefined : String(unit);
  const isOwn = (id: string) => {
    if (named !== undefined) return id === named;
    // An id that the page has never had is one that only the server knows its visitor by.
    return anonymousId === null || id === anonymousId || (id !== "" && !identity.history.has(id));
  };
  const given = choices?.find((choice) => choice.experiment === experiment && isOwn(choice.unit));
  return [loading ? null : (named ?? anonymousId), given];
}

export function useChoice<Payload = unknown>(
  experiment: string,
  options: UseChoiceOptions<Payload>,
): ShownChoice<Payload> {
  const { client, slotOf } = useShared();
  const [visitor, given] = useVisitor(experiment);
  const attributes = JSON.stringify(options.attributes);
  const slot = slotOf(JSON.stringify([experiment, given?.unit ?? visitor]), given);
  // A part that hydrates late starts from what the server rendered, whatever has happened since.
  const choice = useSyncExternalStore(slot.subscribe, slot.current, () => given);
  const [element, ref] = useState<Element | null>(null);

  const latest = useRef(options);
  useEffect(() => {
    latest.current = options;
  });

  useEffect(() => {
    if (given) slot.offer(given);
  }, [slot, given]);

  const isKnown = visitor !== null;
  const asks = isKnown && !given?.unit;
  useEffect(() => {
    if (asks) slot.preview(experiment, { ...latest.current, unit: visitor || undefined });
  }, [slot, asks, experiment, visitor, attributes]);

  useEffect(() => {
    if (!isKnown || !element || !choice?.ticket) return undefined;
    return whenInView(element, () => slot.redeem(choice, latest.current.attributes), client.warn);
  }, [client, slot, isKnown, element, choice]);

  const waiting = { arm: options.default, payload: options.defaultPayload ?? null };
  const { arm, payload, reason } = choice ?? { ...waiting, reason: "fallback" };
  const unit = choice?.unit || undefined;
  return { arm, payload: payload as Payload, reason, unit, loading: !choice, ref };
}
