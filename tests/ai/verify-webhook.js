// Exits with an error unless the Standard Webhooks project's verifier takes the secret, headers and body that are given.

import { Webhook } from "standardwebhooks";

const [secret, headers, body] = process.argv.slice(2);
new Webhook(secret).verify(body, JSON.parse(headers));
