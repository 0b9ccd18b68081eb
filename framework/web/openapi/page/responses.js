// Showing a response as it arrives, and offering it as a file.

const MOST_SHOWN = 200_000; // characters of a response or a message
const MOST_KEPT = 256 * 2 ** 20; // bytes of a response
const TEXT_TYPES = /^text\/|[/+-](json|ndjson|jsonl|json-seq|xml|yaml|toml|javascript|sql|urlencoded)$/;
const STREAM_TYPES = /^text\/event-stream$|[/+-](ndjson|jsonl|json-seq)$/;
const SUFFIXES = { plain: "txt", "event-stream": "txt", markdown: "md", javascript: "js", "octet-stream": "bin" };

function responseHead(response, milliseconds) {
  const headers = [...response.headers].map(([name, value]) => `${name}: ${value}`).join("\n");
  const status = pill(`${response.status} ${response.statusText}`, String(response.status)[0]);
  return [
    response.redirected && notice("The server redirected, and the browser followed. This is the last response."),
    element("div", { class: "line" }, status, span("faint", `${Math.round(milliseconds)} ms`)),
    element("code", { class: "faint" }, response.url),
    element("details", {}, element("summary", { class: "faint" }, "Headers"), element("pre", {}, headers),
      element("p", { class: "faint" }, "Browsers hide Set-Cookie from pages.")),
  ].filter(Boolean);
}

// RFC 6266's exact name, or its plain one, or else the end of the URL.
function fileName(response, type) {
  const disposition = response.headers.get("content-disposition") ?? "";
  const [, exact] = disposition.match(/filename\*\s*=\s*utf-8'[^']*'([^;\s]+)/i) ?? [];
  const [, quoted, bare] = disposition.match(/filename\s*=\s*(?:"((?:\\.|[^"\\])*)"|([^;]+))/i) ?? [];
  // Unlike decodeURIComponent, this never throws.
  const decode = (text) => new URLSearchParams(`name=${text.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  const given = exact ? decode(exact) : (quoted?.replace(/\\(.)/g, "$1") ?? bare?.trim());
  if (given) return given;
  const last = decode(new URL(response.url).pathname.split("/").findLast(Boolean) ?? "response");
  const subtype = type.replace("svg+xml", "svg").split(/[/+]/).pop();
  const suffix = SUFFIXES[subtype] ?? subtype;
  return last.includes(".") || !/^\w+$/.test(suffix) ? last : `${last}.${suffix}`;
}

function decoderFor(contentType) {
  try {
    return new TextDecoder(contentType.match(/charset="?([^";\s]+)/i)?.[1]);
  } catch { // a charset that the browser does not know
    return new TextDecoder();
  }
}

// A box for text that comes in pieces. A stream shows its latest part, and a document its first.
function textBox(type, decoder) {
  const box = element("pre", { class: "output", tabindex: 0, hidden: true });
  const isStream = STREAM_TYPES.test(type);
  const update = follow(box);
  let text = "", cut = false, frame;
  const draw = () => update(() => {
    [box.textContent, box.hidden, frame] = [text, !text, undefined];
  });
  return {
    box,
    add(bytes) {
      if (cut && !isStream) return;
      text += decoder.decode(bytes, { stream: true });
      cut ||= text.length > MOST_SHOWN;
      text = isStream ? text.slice(-MOST_SHOWN) : text.slice(0, MOST_SHOWN);
      frame ??= requestAnimationFrame(draw);
    },
    finish(seconds) {
      cancelAnimationFrame(frame);
      draw();
      if (/[/+]json$/.test(type) && !cut) box.replaceChildren(highlight(text));
      if (!isStream && seconds < 1) box.scrollTop = 0; // nobody has watched it arrive, so they read from its start
      if (cut) box.after(span("faint", `Only the ${isStream ? "last" : "first"} ${MOST_SHOWN.toLocaleString("en")} characters are shown.`));
    },
  };
}

async function showBody(response, result, signal) {
  const contentType = response.headers.get("content-type") ?? "";
  const type = contentType.split(";")[0].trim().toLowerCase();
  const text = TEXT_TYPES.test(type) ? textBox(type, decoderFor(contentType)) : null;
  const state = element("span", { class: "faint", role: "status" }, "Receiving…");
  const footer = element("div", { class: "line" }, state);
  result.append(...(text ? [text.box] : []), footer);

  const reader = response.body?.getReader(), pieces = [], started = performance.now();
  let size = 0, ending = STREAM_TYPES.test(type) ? "The stream ended." : "";
  try {
    for (let piece; reader && !(piece = await reader.read()).done; ) {
      pieces.push(piece.value);
      text?.add(piece.value);
      if ((size += piece.value.length) > MOST_KEPT) {
        ending = `Stopped, as this page keeps at most ${MOST_KEPT / 2 ** 20} MiB.`;
        await reader.cancel();
      }
    }
  } catch {
    ending = signal.aborted ? "Stopped." : "The connection broke before the response was complete.";
    if (!signal.aborted) state.className = "error";
  }
  text?.finish((performance.now() - started) / 1000);
  state.textContent = `${ending} ${size.toLocaleString("en")} byte${size === 1 ? "" : "s"}`.trim();
  if (!size) return;
  // Under its own type, HTML or SVG that was opened from this link would run as a page of this site.
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  const name = fileName(response, type);
  if (!text && type.startsWith("image/")) footer.before(element("img", { src: href, alt: name }));
  footer.append(element("a", { href, download: name }, `Save ${name}`));
}
