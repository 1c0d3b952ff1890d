// A billing service behind Inquest: it bills each order once, however often it is delivered.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** @typedef {{ order_id: string, currency: string, total_cents: number }} Order */
/** @typedef {{ status: number, content?: object }} Answer */

const { HOST = "127.0.0.1", PORT = "8080", CURRENCIES = "EUR,USD" } = process.env;
const currencies = new Set(CURRENCIES.split(",").map((name) => name.trim()));

// These stand in for a database, where the key and the charge would share one transaction.
const billedKeys = new Set();
const billed = { orders: 0, total_cents: 0 };

/**
 * Never awaits, so no other call can come between the check of the key and the charge.
 * @param {unknown} key
 * @param {string} body
 * @returns {Answer}
 */
function billOnce(key, body) {
  if (billedKeys.has(key)) return { status: 204 };

  const order = parseOrder(body);
  if (!order) return reject(400, "MALFORMED_ORDER", "expected JSON with order_id, currency and a whole total_cents");
  if (!currencies.has(order.currency)) return reject(422, "UNKNOWN_CURRENCY", `cannot bill in ${order.currency}`);

  billed.orders += 1;
  billed.total_cents += order.total_cents;
  if (key) billedKeys.add(key);
  return { status: 204 };
}

/**
 * @param {string} body
 * @returns {Order | null}
 */
function parseOrder(body) {
  try {
    const { order_id, currency, total_cents } = JSON.parse(body);
    const valid = typeof order_id === "string" && typeof currency === "string" && Number.isSafeInteger(total_cents);
    return valid ? { order_id, currency, total_cents } : null;
  } catch {
    return null;
  }
}

/**
 * For an order that no retry can help. Inquest dead-letters it and groups its case by `code`.
 * @param {number} status
 * @param {string} code
 * @param {string} message
 * @returns {Answer}
 */
function reject(status, code, message) {
  return { status, content: { code, message } };
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<Answer>}
 */
async function route(request) {
  switch (`${request.method} ${request.url}`) {
    case "POST /orders":
      if (request.headers["inquest-value-null"] === "true") return { status: 204 }; // a deletion: nothing to bill
      return billOnce(request.headers["idempotency-key"], await text(request));
    case "GET /health":
      return { status: 200 };
    case "GET /billed":
      return { status: 200, content: billed };
    default:
      return { status: 404 };
  }
}

const server = createServer(async (request, response) => {
  /** @type {Answer} */
  const { status, content } = await route(request).catch(() => ({ status: 500 }));
  response.statusCode = status;
  if (content) response.setHeader("Content-Type", "application/json");
  response.end(content && JSON.stringify(content));
});

server.keepAliveTimeout = 0; // closing an idle connection can cut off a call that has just been sent
server.listen(Number(PORT), HOST, () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on ${HOST}:${port}`);
});
