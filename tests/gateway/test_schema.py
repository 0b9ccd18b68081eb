"""What `framework schema` writes, judged by AsyncAPI's own parser, by `tsc` and by Node; and `/docs`."""

import json
import re
import subprocess

import jsonschema
import pytest

from framework.testing import TestClient
from tests.client.node import Project
from tests.gateway import specimen
from tests.support.command import FRAMEWORK, ROOT

RIGHT = """
import { CallError, Client, type inputs, type schemas } from "./client.js";
import type { Jobs, RoomName, RoomOf, Rooms, WithArgs } from "./client.js";
import { useClient, useJob, useRoom, useStatus } from "./react.js";

const live = new Client("/live", { auth: async () => ({ token: "t" }) });
const id: number = 7;
const ticket = await live.subscribe(`ticket:${id}`, { since: "start" }).ready;
const priority: "low" | "high" | undefined = ticket.state.parent?.priority;
ticket.on("message", (event) => console.log(event.type === "Said" ? event.text : event.on));
live.subscribe("`vault$:a:b", { args: { password: "p" } }).on("message", (data) => data.byteLength);
const length: number = await live.call("say", { id, text: "Hello" }, { signal: AbortSignal.timeout(9) });
const event: inputs.Event = { position: [1, "a"], counts: { a: [null] } };
(await live.call("größe", { event }))?.discriminator.length;
ticket.state.votes.toFixed();
const greetings: [schemas.Привет, schemas.Прощай] = await live.call("grüße");
await live.call("grüße").catch((error) => error instanceof CallError && error.unknown);
for await (const word of live.stream("suggest", { id })) word.toUpperCase();
for await (const said of await live.follow(`ticket:${id}`)) said.text.length;
live.watch("ticket:7").items[0].text.length;

const client = useClient("/live", { auth: { token: "t" } });
const room = useRoom(client, id ? `ticket:${id}` : null, { onMessage: (event) => event.type === "Said" });
if (room.status === "ready") room.state.title.length;
useRoom(live, "`vault$:a", { args: async () => ({ password: "p" }) });
useStatus(client).welcome?.length;
const items: readonly Jobs["ticket:{id}"]["item"][] = useJob(client, "ticket:7").items;
items[0].text.length;
function useState<Name extends RoomName>(name: Name, ...options: WithArgs<RoomOf<Name>["args"], {}>) {
  return useRoom(live, name, ...options).state;
}
const state: Rooms["ticket:{id}"]["state"] | undefined = useState("ticket:7");
const large = 2n ** 60n;
live.subscribe(`ticket:${large}`);
live.call("attach", { id: large, files: [Uint8Array.of(1), "AQ=="] });
"""

WRONG = [
    'live.call("sya", { id, text: "" });',
    'live.call("say", { id, text: 5 });',
    'live.call("say", { id });',
    'live.call("say", { id, text: "", urgnt: true });',
    'live.call("grüße", { text: "" });',
    'live.call("suggest", { id });',
    'live.subscribe("tickets:7");',
    'live.subscribe("ticket:seven");',
    'live.subscribe("`vault$:a");',
    'ticket.on("message", (event) => event.type === "Said" && event.txet);',
    'ticket.on("message", (event) => event.text);',
    'ticket.on("message", (event) => event.type === "Closed" && event.reason.length);',
    'ticket.on("mesage", () => {});',
    'new Client("/live", { auth: { tokn: "" } });',
    'live.call("attach", { id, files: [new Blob()] });',
    'live.follow("`vault$:a", { args: { password: "p" } });',
    'useClient("/live", { auth: { token: 5 } });',
    'useRoom(client, "tickets:7");',
    'useRoom(client, "`vault$:a");',
    'useRoom(client, "`vault$:a", { args: { password: 5 } });',
    'useRoom(client, "`vault$:a", { args: { password: "p", pin: 1 } });',
    'useRoom(client, "ticket:7", { args: { pin: 1 } });',
    'useRoom(client, "ticket:7", { onMessage: (event) => event.txet });',
    'useRoom(client, "ticket:7").state?.titel;',
    'useRoom(client, "ticket:7").state.title;',
    'useJob(client, "ticket:seven");',
    'useJob(client, "ticket:7").items[0].txet;',
    'useJob(client, "ticket:7").status === "finished";',
    "useStatus(client).welcome?.toFixed();",
    "let neverSent: inputs.Ticket;",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    command = [*FRAMEWORK, "schema", "tests.gateway.specimen:app", "--output", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def project(folder):
    return Project(folder)


def test_the_official_parser_accepts_the_asyncapi(project):
    script = """
        const parser = new (require("@asyncapi/parser").Parser)();
        parser.parse(require("./asyncapi.json")).then(({ document, diagnostics }) => {
          const faults = diagnostics.filter((each) => each.severity < 2);
          console.log(JSON.stringify([faults, document?.operations().has("call_say")]));
        });
    """
    assert json.loads(project.node("--input-type=commonjs", "-e", script)) == [[], True]


def test_real_messages_fit_the_asyncapi(folder):
    document = json.loads((folder / "asyncapi.json").read_text())

    def check(message, name):
        payload = document["channels"]["gateway"]["messages"][name]["payload"]
        jsonschema.Draft7Validator(payload | {"components": document["components"]}).validate(message)

    call, event = {"type": "call", "key": "k" * 16}, {"position": [1, "a"], "counts": {}}
    talk = [
        ("connect_connect", {"type": "hello", "auth": {"token": "t"}}, 1),
        ("room_ticket_id", {"type": "subscribe", "room": "ticket:7"}, 2),
        ("call_say", call | {"name": "say", "args": {"id": 7, "text": "Hi"}}, 2),
        ("call_gr_e", call | {"name": "größe", "args": {"event": event}}, 1),
        ("stream_suggest", call | {"name": "suggest", "args": {"id": 7}, "credit": 9}, 3),
    ]
    with TestClient(specimen.app) as client, client.websocket_connect("/live", "framework.v1") as ws:
        for id, (name, request, count) in enumerate(talk, 1):
            check(request | {"id": id}, name)
            ws.send_json(request | {"id": id})
            for answer in (ws.receive_json() for _ in range(count)):
                check(answer, f"{'room_ticket_id' if 'room' in answer else name}.{answer['type']}")


def test_tsc_accepts_a_right_program_and_rejects_each_mistake(folder, project):
    (folder / "program.ts").write_text(RIGHT + "\n".join(WRONG))
    output = project.tsc("program.ts")
    first = RIGHT.count("\n") + 1
    blamed = {(file, int(line)) for file, line in re.findall(r"^(\S+)\((\d+),", output, re.MULTILINE)}
    assert blamed == {("program.ts", first + index) for index in range(len(WRONG))}, output


def test_the_client_works_in_node_and_lets_it_exit(project, serve):
    script = f"""
        import WebSocket from "ws";
        import {{ Client }} from "./client.js";
        const live = new Client("{serve(specimen.app).url}/live", {{ WebSocket, auth: {{ token: "t" }} }});
        live.subscribe("ticket:7").on("message", ({{ text }}) => console.log(text));
        const halved = await live.call("say", {{ id: 7, text: "👋".slice(0, 1) }}).catch((it) => it.status);
        await live.call("say", {{ id: 7, text: `after ${{halved}}` }});
        for await (const word of live.stream("suggest", {{ id: 7 }})) console.log(word);
        live.close();
    """
    assert project.node("--input-type=module", "-e", script) == "after 400\nRestart\nit\n"


def test_an_app_without_a_gateway_is_told_so(cli):
    command = cli("schema", "tests.server.specimen:app")
    assert (command.wait(), "has no gateway" in command.output) == (1, True)


def test_the_docs_page_lists_calls_and_rooms_and_tries_them(browser, serve):
    from playwright.sync_api import expect

    page = browser.new_page()
    page.goto(f"{serve(specimen.app).url}/docs")

    def attempt(link, verb, wanted, **inputs):
        page.click(f"nav a:has-text('{link}')")
        expect(page.locator("main .line code").first).to_have_text(link)
        for name, value in inputs.items():
            page.fill(f"[name={name}]", value)
        page.click(f"button:text-is('{verb}')")
        expect(page.locator(".log")).to_contain_text(wanted, timeout=15_000)

    attempt("/live", "Connect", "401: <b>Who?</b>", Auth='{"token": "wrong"}')
    attempt("say", "Call", "403", Auth='{"token": "t"}', Arguments='{"id": 7, "text": "Hello"}')
    attempt("ticket:{id}", "Subscribe", "Printer", id="7")
    attempt("say", "Call", "result5")
    attempt("ticket:{id}", "Stop", "Hello")
    attempt("suggest", "Call", "Restart", Arguments='{"id": -1}')
    attempt("suggest", "Stop", "Stopped")
