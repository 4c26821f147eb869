// An OpenID provider on loopback. Arguments: a port, the JWKS that it signs with, and more redirects.
// Its development login takes any name. Access tokens are JWTs for the resource asked for, if any.
import { createLocalJWKSet, jwtVerify } from "jose";
import Provider, { errors } from "oidc-provider";

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const [port, jwks, ...redirects] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: JSON.parse(jwks),
  clients: [
    {
      client_id: "app",
      client_secret: "secret",
      redirect_uris: ["http://127.0.0.1/back", ...redirects],
      grant_types: ["authorization_code", "refresh_token", EXCHANGE],
    },
  ],
  scopes: ["openid", "offline_access", "tools"],
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  features: {
    introspection: { enabled: true, allowedPolicy: () => true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({
        scope: "tools",
        audience,
        accessTokenFormat: audience.startsWith("https") ? "jwt" : "opaque",
      }),
    },
  },
});

// The package has no token exchange of its own, but a place for one.
const keys = createLocalJWKSet({ keys: JSON.parse(jwks).keys.map(({ kty, n, e, kid }) => ({ kty, n, e, kid })) });
async function exchange(ctx) {
  const { subject_token, audience, scope } = ctx.oidc.params;
  const { payload } = await jwtVerify(subject_token, keys);
  if (payload.sub === "banned") throw new errors.InvalidGrant();
  const token = new provider.AccessToken({ accountId: payload.sub, client: ctx.oidc.client, aud: audience });
  ctx.body = { access_token: await token.save(), token_type: "Bearer", expires_in: 600 };
  if (!scope) return;
  const grant = new provider.Grant({ accountId: payload.sub, clientId: ctx.oidc.client.clientId });
  grant.addOIDCScope(scope);
  const owner = { accountId: payload.sub, client: ctx.oidc.client, grantId: await grant.save() };
  ctx.body.refresh_token = await new provider.RefreshToken({ ...owner, scope, gty: EXCHANGE }).save();
}
provider.registerGrantType(EXCHANGE, exchange, ["subject_token", "subject_token_type", "audience", "scope"]);
provider.listen(Number(port), "127.0.0.1");
