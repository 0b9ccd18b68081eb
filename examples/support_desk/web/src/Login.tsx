import { post, submitted, useAction } from "./parts";

export function Login({ onLogin }: { onLogin: () => void }) {
  const { run, pending, problem } = useAction();
  return (
    <form className="card" onSubmit={(event) => run(() => post("/login", submitted(event)).then(onLogin))}>
      <h1 className="brand">Support desk</h1>
      <label>
        Email <input name="email" type="email" autoComplete="username" required autoFocus />
      </label>
      <label>
        Password <input name="password" type="password" autoComplete="current-password" required />
      </label>
      {problem}
      <button className="primary" disabled={pending}>
        Log in
      </button>
      <small>The demo has ann@, bob@ and cy@example.com, each with the password “helpdesk”.</small>
    </form>
  );
}
