// Tells a client what happens to its page.
//
// A hidden page needs nothing from here: it keeps its connections, and `src/timer.rs` keeps its
// timers on time.

interface Listener {
  networkChanged(): void;
  /** The page is about to be frozen or unloaded, or has been brought back. */
  setAway(isAway: boolean): void;
}

/** Returns the function that stops watching. In Node there is nothing to watch. */
export function watchPage(listener: Listener): () => void {
  const watching = new AbortController();
  const scope = globalThis as Partial<typeof globalThis>;
  const on = (target: Partial<EventTarget> | undefined, event: string, handle: () => void) => {
    target?.addEventListener?.(event, handle, { signal: watching.signal });
  };
  const leave = listener.setAway.bind(listener, true);
  const comeBack = listener.setAway.bind(listener, false);

  // `offline` is not heeded, since a node on this device can still be reached then.
  on(scope, "online", listener.networkChanged.bind(listener));
  // A frozen page answers no ping, and its nodes would push into the void for minutes.
  on(scope, "pagehide", leave);
  on(scope.document, "freeze", leave);
  on(scope, "pageshow", comeBack);
  on(scope.document, "resume", comeBack);
  return () => {
    watching.abort();
  };
}
