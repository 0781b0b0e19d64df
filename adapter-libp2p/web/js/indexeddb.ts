// Storage in IndexedDB. Each database has one object store, whose keys and values are bytes.

import { WakuError } from "./error.js";
import type { Storage } from "./types.js";

/** The version of the database's layout. The records in it carry versions of their own. */
const VERSION = 1;
const RECORDS = "waku-records";
/** At a reload, the new page can ask for the lock a moment before the old one has let go. */
const LOCK_WAIT = 2000;

/** Opens or makes the database, and keeps other tabs and workers from opening it until it is closed. */
export async function openIndexedDb(name: string): Promise<Storage> {
  if (typeof indexedDB === "undefined") {
    throw new WakuError("storage", "there is no IndexedDB here: give `storage` an object with load and save");
  }
  const unlock = await lock(name);
  try {
    return new IndexedDb(await open(name), unlock);
  } catch (cause) {
    await unlock();
    throw explain(name, cause);
  }
}

/** Takes a Web Lock, and returns the function that releases it. Closing the tab also does. */
function lock(name: string): Promise<() => Promise<void>> {
  if (!("locks" in navigator)) {
    throw new WakuError("storage", "storage needs Web Locks, which a page has only over HTTPS or on localhost");
  }
  return new Promise((resolve, reject) => {
    const hold = () =>
      new Promise<void>((release) => {
        resolve(async () => {
          release();
          await released;
        });
      });
    const released = navigator.locks.request(`waku-web:${name}`, { signal: AbortSignal.timeout(LOCK_WAIT) }, hold);
    released.catch((cause: unknown) => {
      const inUse = `the storage "${name}" is in use by another tab or client: close that, or give each its own name`;
      const isTaken = cause instanceof DOMException && ["TimeoutError", "AbortError"].includes(cause.name);
      reject(isTaken ? new WakuError("in-use", inUse) : explain(name, cause));
    });
  });
}

async function open(name: string): Promise<IDBDatabase> {
  const request = indexedDB.open(name, VERSION);
  request.onupgradeneeded = () => request.result.createObjectStore(RECORDS);
  const database = await resultOf(request);
  if (!database.objectStoreNames.contains(RECORDS)) {
    database.close();
    throw new Error("it holds something other than a Waku client's state: choose another name");
  }
  // Otherwise a request to delete the database would wait for ever. The next save then fails.
  database.onversionchange = () => {
    database.close();
  };
  return database;
}

class IndexedDb implements Storage {
  readonly #database: IDBDatabase;
  readonly #unlock: () => Promise<void>;

  constructor(database: IDBDatabase, unlock: () => Promise<void>) {
    this.#database = database;
    this.#unlock = unlock;
  }

  async load(): Promise<[Uint8Array, Uint8Array][]> {
    try {
      const records = this.#database.transaction(RECORDS).objectStore(RECORDS);
      const [keys, values] = await Promise.all([resultOf(records.getAllKeys()), resultOf(records.getAll())]);
      return keys.map((key, index) => [new Uint8Array(key as ArrayBuffer), values[index] as Uint8Array]);
    } catch (cause) {
      throw explain(this.#database.name, cause);
    }
  }

  async save(changes: [Uint8Array<ArrayBuffer>, Uint8Array | undefined][]): Promise<void> {
    try {
      const transaction = this.#database.transaction(RECORDS, "readwrite", { durability: "strict" });
      const records = transaction.objectStore(RECORDS);
      for (const [key, value] of changes) {
        if (value === undefined) records.delete(key);
        else records.put(value, key);
      }
      // A transaction that has been committed completes even if the page is closed right now.
      transaction.commit();
      await new Promise((resolve, reject) => {
        transaction.oncomplete = resolve;
        transaction.onabort = () => {
          reject(transaction.error ?? new Error("the transaction was aborted"));
        };
      });
    } catch (cause) {
      throw explain(this.#database.name, cause);
    }
  }

  async close(): Promise<void> {
    this.#database.close();
    await this.#unlock();
  }
}

function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => {
      resolve(request.result);
    };
    request.onerror = () => {
      reject(request.error ?? new Error("the request failed"));
    };
  });
}

/** The browser's errors, by name, in the user's terms. */
const REASONS: Partial<Record<string, string>> = {
  QuotaExceededError: "there is no space left: free some and start again; what was saved is intact",
  VersionError: "it is from a newer version of this package, or from another library",
  InvalidStateError: "it has been closed or deleted, as by clearing the site's data",
  SecurityError: "the browser does not let this page store anything",
};

function explain(name: string, cause: unknown): WakuError {
  const reason = cause instanceof Error ? (REASONS[cause.name] ?? cause.message) : String(cause);
  return new WakuError("storage", `cannot use the IndexedDB database "${name}": ${reason}`, { cause });
}
