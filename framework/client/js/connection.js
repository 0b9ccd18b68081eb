// One WebSocket to the gateway: it numbers the requests, and notices when the other end has gone silent.

import { parseJSON } from "./json.js";
import { attach } from "./reconnect.js";

const SLOWEST_DOWNLOAD = 8; // bytes per ms that are allowed for a message whose size the server has announced

/** It ends by calling `onEnd({ code, isSilent })`, once, even if the network never says a word. */
export class Connection {
  /** The requests that await an answer, by id. */
  unanswered = new Map();
  /** The server's `max_calls` and `max_size`, once it has accepted the hello. */
  limits = null;
  /** Why the server is closing it, if it has said. */
  error = null;
  /** How many ms of silence to bear beyond `patience`, since a large message may be on its way. */
  extraPatience;

  #socket;
  #detach;
  #onEnd;
  #timer;
  #patience;
  #extraLeft = 0; // what remains of the extra time for the present silence
  #lastId = 0;

  constructor(socket, { patience, extraPatience, onOpen, onMessage, onEnd }) {
    this.#socket = socket;
    this.#onEnd = onEnd;
    this.#patience = patience;
    this.extraPatience = extraPatience;
    this.#detach = attach(socket, {
      onOpen,
      onMessage: (text) => {
        const message = parseJSON(text);
        this.#expectMore(message.next_size ?? 0);
        onMessage(message);
      },
      onEnd: (how) => this.end(how),
    });
    this.#timer = setTimeout(() => this.end(), patience);
  }

  get isOpen() {
    return this.#socket.readyState === 1;
  }

  /** Send a message that gets no answer of its own. */
  send(message) {
    if (this.isOpen) this.#socket.send(JSON.stringify(message));
  }

  /** Send a request. Its id goes first, where the server finds it even if it cannot parse the rest. */
  ask(request, text) {
    request.connection = this;
    request.id = ++this.#lastId;
    this.unanswered.set(request.id, request);
    this.#socket.send(`{"id":${request.id},${text.slice(1)}`);
  }

  /** Take a request off this connection, and return it. */
  release(id) {
    const request = this.unanswered.get(id);
    this.unanswered.delete(id);
    request.connection = null;
    return request;
  }

  /** Send a ping, and end the connection if nothing comes. Pings also show the server that we are alive. */
  probe() {
    this.send({ type: "ping" });
    const [unsent, wait] = [this.#socket.bufferedAmount, this.#patience * 0.4];
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      const isUploading = unsent > 1024 && this.#socket.bufferedAmount < unsent;
      if (!isUploading && this.#extraLeft <= 0) return this.end({ isSilent: true });
      if (!isUploading) this.#extraLeft -= wait;
      this.probe();
    }, wait);
  }

  end(how = {}) {
    clearTimeout(this.#timer);
    this.#detach();
    this.#onEnd(how);
  }

  /** A WebSocket shows nothing of a message until all of it has come, so a slow download looks like silence. */
  #expectMore(announcedSize) {
    this.#extraLeft = this.extraPatience + announcedSize / SLOWEST_DOWNLOAD;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.probe(), this.#patience * 0.6);
  }
}
