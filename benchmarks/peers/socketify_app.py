"""The measured routes on socketify, as plain callbacks."""

import sys

from socketify import App, AppListenOptions

app = App()
app.get("/plaintext", lambda res, req: res.end("Hello, World!"))
app.get("/users/:id", lambda res, req: res.end({"id": int(req.get_parameter(0)), "q": req.get_query("q")}))
limits = {"max_payload_length": 1 << 24, "max_backpressure": 1 << 24, "idle_timeout": 120}
app.ws("/echo", {**limits, "message": lambda ws, message, opcode: ws.send(message, opcode)})
app.ws(
    "/room",
    {
        **limits,
        "open": lambda ws: ws.subscribe("room"),
        "message": lambda ws, message, opcode: app.publish("room", message, opcode),
    },
)
app.listen(AppListenOptions(port=int(sys.argv[1]), host="127.0.0.1"), lambda config: None)
app.run()
