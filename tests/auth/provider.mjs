// An OpenID provider on loopback. Arguments: a port, and the JWKS that it signs with.
// Its development login takes any name. Access tokens are JWTs for the resource asked for.
import Provider from "oidc-provider";

const [port, jwks] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: JSON.parse(jwks),
  clients: [{ client_id: "app", client_secret: "secret", redirect_uris: ["http://127.0.0.1/back"] }],
  features: {
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ scope: "tools", audience, accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(Number(port), "127.0.0.1");
