// Railgun's wallet expects these two of Node's globals, in a browser too.

export { Buffer } from "buffer";
export { default as process } from "process";
