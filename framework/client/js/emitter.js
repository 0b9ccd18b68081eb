// The base of the objects that users hold and listen to.

export class Emitter {
  #listeners = new Map();

  /**
   * Libraries such as Vue wrap objects in a Proxy, through which private fields cannot be reached. So `on`, `once`
   * and the `methods` that a subclass names, are bound to the object itself.
   */
  constructor(...methods) {
    for (const name of ["on", "once", ...methods]) {
      Object.defineProperty(this, name, { value: this[name].bind(this), writable: true, configurable: true });
    }
  }

  /** Returns a function that stops the listening. */
  on(type, listener) {
    if (!this.#listeners.has(type)) this.#listeners.set(type, new Set());
    this.#listeners.get(type).add(listener);
    return () => void this.#listeners.get(type).delete(listener);
  }

  /** A promise of the next event of this type. */
  once(type) {
    return new Promise((resolve) => {
      const stop = this.on(type, (value) => (stop(), resolve(value)));
    });
  }

  /** Returns whether anyone was listening. */
  emit(type, ...values) {
    const listeners = [...(this.#listeners.get(type) ?? [])];
    for (const listener of listeners) {
      try {
        listener(...values);
      } catch (error) {
        queueMicrotask(() => {
          throw error; // reported as uncaught, without stopping the other listeners
        });
      }
    }
    return listeners.length > 0;
  }
}
