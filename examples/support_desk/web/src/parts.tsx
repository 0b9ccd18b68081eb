import { type SyntheticEvent, useState } from "react";
import { CallError } from "./live/client.js";

/** Runs what a button or a form does, and tells whether that is under way and why it failed. */
export function useAction() {
  const [pending, setPending] = useState(false);
  const [error, setError] = useState("");
  function run(action: () => Promise<unknown>) {
    setPending(true);
    setError("");
    action()
      .catch((error) => setError(error instanceof CallError ? String(error.detail) : error.message))
      .finally(() => setPending(false));
  }
  return { run, pending, problem: error && <p role="alert">{error}</p> };
}

/** Takes over the submitting of a form, and gives its fields. */
export function submitted(event: SyntheticEvent<HTMLFormElement>) {
  event.preventDefault();
  return Object.fromEntries(new FormData(event.currentTarget)) as Record<string, string>;
}

export async function post(path: string, body?: object) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new CallError(response.status, (await response.json()).detail);
}

export function Avatar({ name, active = false }: { name: string; active?: boolean }) {
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)!) % 360, 0);
  const initials = name.split(/\s+/, 2).map((word) => [...word][0]);
  return (
    <span className="avatar" title={name} data-active={active} style={{ background: `oklch(54% 0.12 ${hue})` }}>
      {initials}
    </span>
  );
}

export function Time({ at }: { at: number }) {
  const date = new Date(at * 1000);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : ({ month: "short", day: "numeric" } as const);
  return <time>{date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" })}</time>;
}
