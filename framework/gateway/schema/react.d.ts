// Written by `framework schema`.

import type { CallError, Client, ClientOptions, ClientState, Welcome } from "./client.js";
import type { JobName, JobOf, LatestJob, Presence, RoomEvent, RoomName, RoomOf, WithArgs } from "./client.js";

export interface RoomOptions<Event> {
  /** "now", "start" or a cursor. It counts only when the subscription begins. */
  since?: string;
  onMessage?: (data: Event, event: RoomEvent) => void;
  /** Messages may be missing here. `state` is brought up to date. */
  onGap?: () => void;
  /** Another user has logged in. Drop whatever was kept from `onMessage`. */
  onReset?: () => void;
}

export type RoomView<State> = {
  /** Why it has ended, or why it is being tried again. */
  readonly error: CallError | null;
  readonly members: unknown[];
  readonly presence: Presence;
} & (
  | { readonly status: "loading"; readonly state: undefined }
  | { readonly status: "ready"; readonly state: State }
  | { readonly status: "ended"; readonly state: State | undefined }
);

export type JobView<Item> = Pick<LatestJob<Item>, "id" | "status" | "items" | "error">;

export interface Status {
  readonly state: ClientState;
  readonly error: CallError | null;
  readonly welcome: Welcome | null;
}

/** A client that lasts as long as the component. It is null until that has mounted, and while `url` is null. */
export declare function useClient(url: string | URL | null, options?: ClientOptions): Client | null;

export declare function useStatus(live: Client | null): Status;

/** A room's state and presence. While `live` or `name` is null, it stays "loading". */
export declare function useRoom<Name extends RoomName>(
  live: Client | null,
  name: Name | null,
  ...options: WithArgs<RoomOf<Name>["args"], RoomOptions<RoomOf<Name>["event"]>>
): RoomView<RoomOf<Name>["state"]>;

/** The items and status of the room's latest job. While `live` or `name` is null, it stays "loading". */
export declare function useJob<Name extends JobName>(
  live: Client | null,
  name: Name | null,
  ...options: WithArgs<RoomOf<Name>["args"], {}>
): JobView<JobOf<Name>["item"]>;
