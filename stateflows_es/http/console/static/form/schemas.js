// Reads what a form needs from a JSON Schema as pydantic writes it.

/** The schema with its reference followed, and with null taken out of its union into `isNullable`. */
export function resolve(schema, root) {
  if (typeof schema !== "object" || schema === null) return {};
  const { $ref, anyOf, oneOf, ...own } = schema;
  if ($ref) return { ...resolve(root.$defs?.[$ref.split("/").at(-1)], root), ...own };
  const branches = anyOf ?? oneOf;
  if (!branches) return own;
  const others = branches.filter((branch) => branch.type !== "null");
  const isNullable = others.length < branches.length;
  return { ...(others.length === 1 ? resolve(others[0], root) : { branches: others }), ...own, isNullable };
}

/** Which control suits it. `json` takes anything. */
export function kindOf(schema) {
  if (schema.enum || "const" in schema || schema.type === "boolean") return "choice";
  if (schema.branches) {
    const [first, second, ...more] = schema.branches;
    const isDecimal = first?.type === "number" && second?.type === "string" && second.pattern && !more.length;
    return isDecimal ? "decimal" : "json";
  }
  switch (schema.type) {
    case "object":
      return schema.properties ? "object" : "map";
    case "array":
      return schema.prefixItems ? "tuple" : "list";
    case "string":
      return ["date", "date-time", "time"].includes(schema.format) ? schema.format : "string";
    case "integer":
    case "number":
      return schema.type;
    default:
      return "json";
  }
}
