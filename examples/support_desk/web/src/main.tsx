import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { Desk } from "./Desk";
import { useClient, useStatus } from "./live/react.js";
import { Login } from "./Login";

/** The cookie logs the client in. The server closes it if there is none, and when this device logs out. */
function Session({ onLogin }: { onLogin: () => void }) {
  const live = useClient("/live");
  const { state, welcome } = useStatus(live);
  if (state === "closed") return <Login onLogin={onLogin} />;
  if (!live || !welcome) return <p className="empty">Connecting…</p>;
  return <Desk key={welcome.id} live={live} me={welcome} />;
}

/** Each log-in gets a new client, and keeps nothing of the one before. */
function App() {
  const [logins, setLogins] = useState(0);
  return <Session key={logins} onLogin={() => setLogins(logins + 1)} />;
}

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
