// Prints, for each document named, the AsyncAPI parser's errors and warnings, and the messages that it has found.
// The last one is read with the plug-in that also interprets Avro payloads.
const { readFileSync } = require("node:fs");
const { Parser } = require("@asyncapi/parser");
const { AvroSchemaParser } = require("@asyncapi/avro-schema-parser");

(async () => {
  const files = process.argv.slice(2);
  const plain = new Parser();
  const verdicts = [];
  for (const file of files) {
    const parser = file === files.at(-1) ? new Parser({ schemaParsers: [AvroSchemaParser()] }) : plain;
    const { document, diagnostics } = await parser.parse(readFileSync(file, "utf8"));
    verdicts.push({
      problems: diagnostics.filter((each) => each.severity <= 1).map((each) => `${each.path.join("/")}: ${each.message}`),
      messages: document ? document.allMessages().all().map((message) => message.name() ?? "") : [],
    });
  }
  console.log(JSON.stringify(verdicts));
})();
