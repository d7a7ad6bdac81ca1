// A real OpenID Connect provider on loopback: node provider.mjs PORT CALLBACK CLIENT_ID SECRET.
// Its form takes an account's claims as JSON. Under `faulty`, they name changes to make to the ID token.
import { generateKeyPairSync, sign } from "node:crypto";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

const [port, callback, clientId, secret] = process.argv.slice(2);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();
const accounts = new Map();

const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: clientId, client_secret: secret, redirect_uris: [callback] }],
  jwks: { keys: [key.export({ format: "jwk" })] },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...accounts.get(sub), sub }) }),
});

provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  if (ctx.method === "GET") {
    ctx.body = "<!doctype html><form method=post><label>Claims <input name=claims></label></form>";
    return;
  }
  const claims = JSON.parse(new URLSearchParams(await text(ctx.req)).get("claims"));
  const result = claims ? await consent(claims, params.scope) : { error: "access_denied" };
  ctx.status = 303;
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
});

provider.use(async (ctx, next) => {
  await next();
  if (ctx.body?.id_token) ctx.body.id_token = withFaults(ctx.body.id_token);
});

async function consent(claims, scope) {
  const accountId = `account-${accounts.size}`;
  accounts.set(accountId, claims);
  const grant = new provider.Grant({ accountId, clientId });
  grant.addOIDCScope(scope);
  return { login: { accountId }, consent: { grantId: await grant.save() } };
}

function withFaults(token) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const [header, body] = token.split(".");
  const claims = JSON.parse(Buffer.from(body, "base64url"));
  const { faulty } = accounts.get(claims.sub);
  if (!faulty) return token;
  const { signature, ...changes } = faulty;
  if (signature === "none") return `${encode({ alg: "none" })}.${body}.`;
  const signed = `${header}.${encode({ ...claims, ...changes })}`;
  const signer = signature === "other" ? newKey() : key;
  return `${signed}.${sign("sha256", Buffer.from(signed), signer).toString("base64url")}`;
}

provider.listen(port, "127.0.0.1");
