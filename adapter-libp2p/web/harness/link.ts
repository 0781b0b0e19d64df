// A client's link to some nodes, which can be cut or slowed down.

import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";

const PORT = /(?<=\/tcp\/)\d+/;

export class Link {
  /** The nodes' multiaddrs as seen through this link. */
  readonly addresses: string[] = [];
  /** How long bytes take each way, in ms. */
  delay = 0;
  /** How many connections have been made through it. */
  dials = 0;
  #isCut = false;
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();

  static async to(addresses: string[]): Promise<Link> {
    const link = new Link();
    for (const address of addresses) {
      const server = createServer({ noDelay: true }, link.#accept.bind(link, Number(PORT.exec(address)?.[0])));
      await once(server.listen(0, "127.0.0.1"), "listening");
      link.#servers.push(server);
      link.addresses.push(address.replace(PORT, String((server.address() as AddressInfo).port)));
    }
    return link;
  }

  /** How many connections are open through it. */
  get connections(): number {
    return this.#sockets.size / 2;
  }

  /** Resets every connection, and those that are made until `mend`. */
  cut(): void {
    this.#isCut = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Lets nothing more through on the present connections, and tells neither end. New ones work. */
  silence(): void {
    for (const socket of this.#sockets) socket.pause();
  }

  mend(): void {
    this.#isCut = false;
  }

  close(): void {
    this.cut();
    for (const server of this.#servers) server.close();
  }

  #accept(port: number, client: Socket): void {
    if (this.#isCut) {
      client.resetAndDestroy();
      return;
    }
    this.dials += 1;
    const node = connect({ port, host: "127.0.0.1", noDelay: true });
    this.#forward(client, node);
    this.#forward(node, client);
  }

  #forward(from: Socket, to: Socket): void {
    const later = (act: () => unknown) => (this.delay > 0 ? setTimeout(act, this.delay) : act());
    this.#sockets.add(from);
    from.on("data", (bytes) => later(() => to.write(bytes)));
    from.on("error", () => undefined);
    from.on("close", () => {
      this.#sockets.delete(from);
      later(() => to.end());
    });
  }
}
