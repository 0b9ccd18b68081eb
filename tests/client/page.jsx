// Components that show what the hooks return, for test_react.py. `render(props)` shows them under StrictMode.

import "./refresh.js";
import { Activity, StrictMode } from "react";
import { flushSync } from "react-dom";
import { createRoot, hydrateRoot } from "react-dom/client";
import { renderToString } from "react-dom/server";
import Refresh from "react-refresh/runtime";
import { useClient, useJob, useRoom, useStatus } from "./live/react.js";

Object.assign(globalThis, { heard: [], renders: [] });

function show(id, view) {
  renders.push([id, view.name, view.state]);
  return <pre id={id}>{JSON.stringify({ ...view, error: view.error?.status })}</pre>;
}

/** Each call makes new versions of the components, as saving their file does. */
function define(version) {
  function Room({ live, id, name, label = id, args, since, argsFunction }) {
    const room = useRoom(live, name, {
      args: argsFunction ? () => argsFunction : args && { ...args },
      since,
      onMessage: (data) => heard.push(`${label} ${data}`),
      onGap: () => heard.push(`${label} gap`),
      onReset: () => heard.push(`${label} reset`),
    });
    return show(id, { ...room, name, version });
  }

  function Job({ live, id, name, args }) {
    return show(id, useJob(live, name, { args }));
  }

  function Page({ url = "/live", user = "ann", rooms = {}, jobs = {}, jobArgs, hasAuthFunction, mode = "visible" }) {
    const auth = hasAuthFunction ? () => ({ user }) : user ? { user } : undefined;
    const live = (globalThis.live = useClient(url, { auth, minDelay: 10, maxDelay: 100 }));
    return (
      <>
        {show("status", useStatus(live))}
        <Activity mode={mode}>
          {Object.entries(rooms).map(([id, props]) => <Room key={id} live={live} id={id} {...props} />)}
        </Activity>
        {Object.entries(jobs).map(([id, name]) => <Job key={id} live={live} id={id} name={name} args={jobArgs} />)}
      </>
    );
  }

  for (const component of [Room, Job, Page]) Refresh.register(component, component.name);
  return Page;
}

const Page = define(1);
const page = (props) => <StrictMode><Page {...props} /></StrictMode>;

if (globalThis.document) {
  let root;
  const container = document.getElementById("root");
  globalThis.render = (props) => flushSync(() => (root ??= createRoot(container)).render(props && page(props)));
  globalThis.hydrate = (html, props) => void ((container.innerHTML = html), (root = hydrateRoot(container, page(props))));
  globalThis.hotReload = (version = 2) => void (define(version), Refresh.performReactRefresh());
  globalThis.clear = () => {
    root?.unmount();
    hotReload(1);
    [root, heard.length, renders.length] = [null, 0, 0];
  };
} else {
  console.log(renderToString(page(JSON.parse(process.argv[2]))));
}
