// A real OIDC provider, over TLS on loopback, that gives the client `ci` access tokens for Fencepost.
// node provider.js ALGORITHM, in a folder with server.key and server.crt
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { argv, stdout } from "node:process";

import Provider from "oidc-provider";

const server = createServer({ key: readFileSync("server.key"), cert: readFileSync("server.crt") });
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `https://localhost:${server.address().port}`;

const keys = [["rsa", { modulusLength: 2048 }], ["ec", { namedCurve: "P-256" }], ["ed25519"]];
const resource = { audience: "fencepost", scope: "deploy read", accessTokenFormat: "jwt", jwt: { sign: { alg: argv[2] } } };
const provider = new Provider(issuer, {
  jwks: { keys: keys.map((kind) => generateKeyPairSync(...kind).privateKey.export({ format: "jwk" })) },
  clients: [{ client_id: "ci", client_secret: "secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] }],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { defaultResource: () => "urn:fencepost", getResourceServerInfo: () => resource },
  },
});
server.on("request", provider.callback());
stdout.write(`The issuer is ${issuer}\n`);
