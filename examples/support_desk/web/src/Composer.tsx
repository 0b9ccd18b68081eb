import { useEffect, useState } from "react";
import type { Client } from "./live/client.js";
import { useJob } from "./live/react.js";
import { useAction } from "./parts";

type Props = { live: Client; id: number; text: string; setText: (text: string) => void };

export function Composer({ live, id, text, setText }: Props) {
  const suggestion = useJob(live, `ticket:${id}`);
  const suggested = suggestion.items.join("").trim();
  const [dismissed, setDismissed] = useState<string | null>(null); // the id of a job
  const { run, pending, problem } = useAction();
  const typing = text.trim() !== "";

  useEffect(() => {
    live.call("set_typing", { id, typing }).catch(() => {}); // it is only a hint
  }, [live, id, typing]);

  // While the connection is down the call waits, and the text stays here until it has been stored.
  function send() {
    if (typing && !pending) run(() => live.call("comment", { id, text: text.trim() }).then(() => setText("")));
  }

  function accept() {
    setText(typing ? `${text}\n${suggested}` : suggested);
    setDismissed(suggestion.id);
  }

  return (
    <div className="composer">
      {suggestion.id && suggestion.id !== dismissed && (
        <div className="suggestion">
          <b>Suggested reply</b>
          <button disabled={suggestion.status !== "done" || pending} onClick={accept}>
            Use
          </button>
          <button onClick={() => setDismissed(suggestion.id)}>Hide</button>
          <p>{suggestion.error ? String(suggestion.error.detail) : suggested}</p>
        </div>
      )}
      <textarea
        aria-label="Reply"
        placeholder="Write a reply…"
        value={text}
        readOnly={pending}
        onChange={({ target }) => setText(target.value)}
        onKeyDown={({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && send()}
      />
      {problem}
      <button disabled={suggestion.status === "running" || pending} onClick={() => run(() => live.call("suggest", { id }))}>
        Suggest a reply
      </button>
      <button className="primary" disabled={!typing || pending} onClick={send}>
        Send
      </button>
    </div>
  );
}
