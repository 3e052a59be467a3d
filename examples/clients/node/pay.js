// Pays for an order of the shop, awaits the reply, and prints the order's receipts up to this payment's.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import kafkajs from "kafkajs";

const { Kafka, Partitioners, logLevel } = kafkajs;
const setting = (name, otherwise) => process.env[`STATEFLOWS_${name}`] || otherwise;
const brokers = setting("BOOTSTRAP_SERVERS", "127.0.0.1:9092").split(",");
const prefix = setting("PREFIX", "shop");
const timeout = 1000 * setting("SEND_TIMEOUT", 30);
const kafka = new Kafka({ brokers, logLevel: logLevel.NOTHING });

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

async function using(client, action) {
  // kafkajs cannot cancel a request, and retries for minutes.
  const timer = setTimeout(fail, timeout, "no answer in time. The event may still run: send it again with the same id");
  await client.connect();
  try {
    return await action(client);
  } finally {
    clearTimeout(timer);
    await client.disconnect();
  }
}

// kafkajs gives this request up when a leader has changed, and learns the new one only by connecting again.
async function endsOf(admin, topic) {
  for (;;) {
    try {
      return await admin.fetchTopicOffsets(topic);
    } catch (error) {
      if (!error.retriable) throw error;
    }
    await admin.disconnect();
    await sleep(100);
    await admin.connect();
  }
}

// kafkajs reads only as a member of a group. This one is nobody else's, and commits no offsets.
function readUntil(topic, starts, key, isLast) {
  const options = { readUncommitted: false, allowAutoTopicCreation: false, maxWaitTimeInMs: 200 };
  return using(kafka.consumer({ groupId: `${prefix}.checkout-${randomUUID()}`, ...options }), async (consumer) => {
    await consumer.subscribe({ topic, fromBeginning: true });
    return new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
      let last;
      const eachMessage = async ({ message }) => {
        if (!last && message.key?.toString() === key && isLast(message)) resolve((last = message));
      };
      consumer.run({ autoCommit: false, eachMessage }).catch(reject);
      for (const { partition, offset } of starts) consumer.seek({ topic, partition, offset });
    });
  });
}

async function pay(key, cents, id) {
  // The reply may come at once, so the ends of its topic are noted before the event is sent.
  const ends = await using(kafka.admin(), (admin) => endsOf(admin, `${prefix}.replies`));

  const replyto = randomUUID();
  const value = JSON.stringify({ type: "Pay", source: "checkout", id, replyto, data: { cents } });
  // This partitioner hashes keys as Java's does. The legacy one does not.
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, allowAutoTopicCreation: false });
  await using(producer, () => producer.send({ topic: `${prefix}.events`, messages: [{ key, value }] }));

  const reply = JSON.parse((await readUntil(`${prefix}.replies`, ends, replyto, () => true)).value);
  console.log(`${reply.status}, revision ${reply.revision}`);
  if ((reply.original_status ?? reply.status) !== "Consumed") throw new Error("the payment was not consumed");

  await readUntil(`${prefix}.notifications`, [], key, ({ headers, value }) => {
    if (headers.ce_type.toString() !== "Receipt") return false;
    console.log(`Receipt ${value}`);
    return headers.ce_causationid?.toString() === id;
  });
}

const [key, cents, id] = process.argv.slice(2);
if (process.argv.length !== 5 || !/^\d{1,15}$/.test(cents)) {
  console.error("usage: pay KEY CENTS ID");
  process.exit(2);
}
await pay(key, Number(cents), id).catch((error) => fail(error.message));
