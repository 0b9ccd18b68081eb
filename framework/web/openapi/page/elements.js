// Building the page. Text enters it only through `element` and `append`, which never parse it as markup.

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

const span = (kind, text) => text && element("span", { class: kind }, text);
const pill = (text, tone = text) => element("span", { class: "pill", "data-tone": tone }, text);
const heading = (text) => element("h3", {}, text);
const notice = (...words) => element("p", { class: "notice" }, words);
const byId = (id) => document.getElementById(id);

// Gives a function that makes a change to the box and scrolls to its end, unless the reader has scrolled up.
// A box that leaves the page forgets its position, so it is put back whenever the box returns.
function follow(box) {
  let following = true, top = 0;
  const restore = () => {
    box.scrollTop = following ? box.scrollHeight : top;
    if (box.isConnected) top = box.scrollTop;
  };
  const noteScrolling = () => {
    if (!box.isConnected || box.scrollTop === top) return;
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 30;
    following = atEnd || (following && box.scrollTop > top);
    top = box.scrollTop;
  };
  box.addEventListener("scroll", noteScrolling);
  box.addEventListener("shown", restore);
  box.classList.add("follows");
  return (change) => {
    noteScrolling(); // the scroll event comes only with the next frame, which may be after this change
    change();
    restore();
  };
}

// JSON.stringify cannot write the BigInt that an integer beyond 2 ** 53 is kept in.
const prettyJSON = (value) => highlight(stringifyJSON(value ?? null)).textContent;

// Lays JSON out token by token, so that every number stays as it was written.
function highlight(json) {
  const fragment = document.createDocumentFragment();
  const tokens = json.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const newline = (step) => "\n" + "  ".repeat((depth = Math.max(0, depth + step)));
  tokens.forEach((token, index) => {
    if (token === "{" || token === "[") fragment.append(token + newline(1));
    else if (token === "}" || token === "]") fragment.append(newline(-1) + token);
    else if (token === ",") fragment.append(token + newline(0));
    else if (token === ":") fragment.append(": ");
    else if (tokens[index + 1] === ":") fragment.append(span("json-key", token));
    else fragment.append(span(token[0] === '"' ? "json-string" : "json-other", token));
  });
  return fragment;
}
