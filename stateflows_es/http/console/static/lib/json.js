// JSON that keeps every digit. A number that a double would change stays its text, which JSON.stringify writes back.

export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && String(value) !== context.source ? JSON.rawJSON(context.source) : value,
  );
}

export function isContainer(value) {
  return value !== null && typeof value === "object" && !JSON.isRawJSON(value);
}

export const keepsDigits = "rawJSON" in JSON;
