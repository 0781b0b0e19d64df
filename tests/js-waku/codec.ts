// The encoder and decoder that the environment's keys call for. Keys are in hex.
//
//   SYMMETRIC_KEY   encrypts and decrypts with AES-GCM
//   ENCRYPT_TO      a public key: encrypts with ECIES, and needs DECRYPT_WITH
//   DECRYPT_WITH    a private key: decrypts with ECIES
//   SIGN_WITH       a private key: signs what is encrypted
//
// With none of them, payloads are plain.

import { ecies, symmetric } from "@waku/message-encryption";
import { bytesToUtf8 } from "@waku/sdk";
import type { IDecodedMessage, IDecoder, IEncoder, LightNode } from "@waku/sdk";

function key(name: string): Uint8Array | undefined {
  const hex = process.env[name];
  return hex ? new Uint8Array(Buffer.from(hex, "hex")) : undefined;
}

function requiredKey(name: string): Uint8Array {
  const found = key(name);
  if (!found) throw new Error(`ECIES needs ${name} too`);
  return found;
}

const isEcies = Boolean(key("ENCRYPT_TO") ?? key("DECRYPT_WITH"));
const symKey = key("SYMMETRIC_KEY");
const sigPrivKey = key("SIGN_WITH");

export function encoderFor(node: LightNode, contentTopic: string): IEncoder {
  const plain = node.createEncoder({ contentTopic });
  const common = { contentTopic, routingInfo: plain.routingInfo, sigPrivKey };
  if (isEcies) return ecies.createEncoder({ ...common, publicKey: requiredKey("ENCRYPT_TO") });
  return symKey ? symmetric.createEncoder({ ...common, symKey }) : plain;
}

export function decoderFor(node: LightNode, contentTopic: string): IDecoder<IDecodedMessage> {
  const { routingInfo } = node.createEncoder({ contentTopic });
  if (isEcies) return ecies.createDecoder(contentTopic, routingInfo, requiredKey("DECRYPT_WITH"));
  if (symKey) return symmetric.createDecoder(contentTopic, routingInfo, symKey);
  return node.createDecoder({ contentTopic });
}

/** A message's text, and the uncompressed public key that signed it, or null. */
export function describe(message: IDecodedMessage): { payload: string; signer: string | null } {
  const { signaturePublicKey } = message as { signaturePublicKey?: Uint8Array };
  return {
    payload: bytesToUtf8(message.payload),
    signer: signaturePublicKey ? Buffer.from(signaturePublicKey).toString("hex") : null,
  };
}
