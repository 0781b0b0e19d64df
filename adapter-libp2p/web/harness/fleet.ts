// Service nodes on loopback, run by the `waku` program.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const ROOT = resolve(import.meta.dirname, "../../..");
let builtProgram: string | undefined;

/** The path of the `waku` program. Unless `WAKU` names one, it is built. */
export function program(): string {
  builtProgram ??= process.env.WAKU;
  if (builtProgram === undefined) {
    execFileSync("cargo", ["build", "--package=waku-cli"], { cwd: ROOT, stdio: ["ignore", "ignore", "inherit"] });
    builtProgram = resolve(process.env.CARGO_TARGET_DIR ?? resolve(ROOT, "target"), "debug/waku");
  }
  return builtProgram;
}

export interface ServiceNode {
  /** The multiaddr of its WebSocket. */
  address: string;
  /** The multiaddr by which the nodes reach each other. */
  tcpAddress: string;
  /** Its `enr:` record, which has both. */
  record: string;
  id: string;
}

export interface FleetOptions {
  size?: number;
  cluster?: number;
  /** A PEM file with a key and its certificate. The nodes then listen on `/wss`. */
  certificate?: string;
}

/** Nodes of 8 shards that relay with each other. */
export class Fleet {
  readonly nodes: ServiceNode[] = [];
  readonly network: { cluster: number; shards: number };
  readonly #processes: ChildProcess[] = [];
  readonly #stopAtExit = this.stop.bind(this);

  private constructor(cluster: number) {
    this.network = { cluster, shards: 8 };
  }

  static async start({ size = 2, cluster = 66, certificate }: FleetOptions = {}): Promise<Fleet> {
    const fleet = new Fleet(cluster);
    process.once("exit", fleet.#stopAtExit);
    const websocket = certificate === undefined ? ["ws"] : ["wss", `--certificate=${certificate}`];
    while (fleet.nodes.length < size) await fleet.#add(websocket);
    return fleet;
  }

  get addresses(): string[] {
    return this.nodes.map((node) => node.address);
  }

  node(index: number): ServiceNode {
    const node = this.nodes[index];
    if (node === undefined) throw new Error(`the fleet has no node ${String(index)}`);
    return node;
  }

  stop(): void {
    process.off("exit", this.#stopAtExit);
    for (const child of this.#processes) child.kill("SIGKILL");
  }

  async #add([scheme = "ws", ...flags]: string[]): Promise<void> {
    const listen = ["/ip4/127.0.0.1/tcp/0", `/ip4/127.0.0.1/tcp/0/${scheme}`].map((at) => `--listen=${at}`);
    const network = [`--cluster=${String(this.network.cluster)}`, `--shards=${String(this.network.shards)}`];
    const peers = this.nodes.map((node) => `--peer=${node.tcpAddress}`);
    const child = spawn(program(), ["serve", "--json", ...listen, ...network, ...peers, ...flags], {
      stdio: ["ignore", "pipe", "ignore"],
    });
    await once(child, "spawn");
    this.#processes.push(child);

    const listeners: { address: string; record: string }[] = [];
    for await (const line of createInterface({ input: child.stdout })) {
      if (listeners.push(JSON.parse(line) as (typeof listeners)[0]) === listen.length) break;
    }
    const [tcp, websocket] = listeners;
    if (tcp === undefined || websocket === undefined) throw new Error("`waku serve` has ended without listening");
    const id = tcp.address.slice(tcp.address.lastIndexOf("/") + 1);
    this.nodes.push({ address: websocket.address, tcpAddress: tcp.address, record: tcp.record, id });
  }
}
