import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.fasterxml.jackson.databind.ObjectMapper;
import io.cloudevents.CloudEvent;
import io.cloudevents.core.builder.CloudEventBuilder;
import io.cloudevents.kafka.CloudEventDeserializer;
import io.cloudevents.kafka.CloudEventSerializer;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Pays for an order of the shop, awaits the reply, and prints the order's receipts up to this payment's. */
public class Pay {
    static final String SERVERS = setting("BOOTSTRAP_SERVERS", "127.0.0.1:9092");
    static final String PREFIX = setting("PREFIX", "shop");
    static final Duration TIMEOUT = Duration.ofMillis((long) (1000 * Double.parseDouble(setting("SEND_TIMEOUT", "30"))));
    static final String LATE = "no answer in time. The event may still run: send it again with the same id";
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) {
        if (args.length != 3 || !args[1].matches("\\d{1,18}")) {
            System.err.println("usage: pay KEY CENTS ID");
            System.exit(2);
        }
        Map<String, Object> writing = Map.of("bootstrap.servers", SERVERS, "max.block.ms", TIMEOUT.toMillis());
        Map<String, Object> reading = Map.of(
                "bootstrap.servers", SERVERS,
                "isolation.level", "read_committed",
                "allow.auto.create.topics", false);
        try {
            var producer = new KafkaProducer<>(writing, new StringSerializer(), new CloudEventSerializer());
            var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new CloudEventDeserializer());
            pay(producer, consumer, args[0], Long.parseLong(args[1]), args[2]);
            // Not after a failure: closing would wait long for a broker that does not answer.
            producer.close();
            consumer.close();
        } catch (Exception error) {
            System.err.println("error: " + (error instanceof TimeoutException ? LATE : error.getMessage()));
            System.exit(1);
        }
    }

    static void pay(KafkaProducer<String, CloudEvent> producer, KafkaConsumer<String, CloudEvent> consumer,
            String key, long cents, String id) throws Exception {
        // The reply may come at once, so the ends of its topic are noted before the event is sent.
        var replies = consumer.partitionsFor(PREFIX + ".replies", TIMEOUT).stream()
                .map(info -> new TopicPartition(info.topic(), info.partition()))
                .toList();
        if (replies.isEmpty()) {
            throw new IllegalStateException("there is no topic " + PREFIX + ".replies");
        }
        var ends = consumer.endOffsets(replies, TIMEOUT);

        var replyTo = UUID.randomUUID().toString();
        var event = CloudEventBuilder.v1()
                .withType("Pay")
                .withSource(URI.create("checkout"))
                .withId(id)
                .withExtension("replyto", replyTo)
                .withData("application/json", JSON.writeValueAsBytes(Map.of("cents", cents)))
                .build();
        // The default partitioner finds the instance's partition, whose number its replies and notifications share.
        var sent = producer.send(new ProducerRecord<>(PREFIX + ".events", key, event));
        int partition = sent.get(TIMEOUT.toMillis(), MILLISECONDS).partition();

        var inbox = new TopicPartition(PREFIX + ".replies", partition);
        consumer.assign(List.of(inbox));
        consumer.seek(inbox, ends.get(inbox));
        var reply = JSON.readTree(readUntil(consumer, replyTo, first -> true).getData().toBytes());
        System.out.println(reply.get("status").asText() + ", revision " + reply.get("revision"));
        if (!reply.path("original_status").asText(reply.get("status").asText()).equals("Consumed")) {
            throw new IllegalStateException("the payment was not consumed");
        }

        var notifications = List.of(new TopicPartition(PREFIX + ".notifications", partition));
        consumer.assign(notifications);
        consumer.seekToBeginning(notifications);
        readUntil(consumer, key, notification -> {
            if (!notification.getType().equals("Receipt")) {
                return false;
            }
            System.out.println("Receipt " + new String(notification.getData().toBytes(), UTF_8));
            return id.equals(notification.getExtension("causationid"));
        });
    }

    static CloudEvent readUntil(KafkaConsumer<String, CloudEvent> consumer, String key, Predicate<CloudEvent> isLast)
            throws TimeoutException {
        for (var deadline = Instant.now().plus(TIMEOUT); Instant.now().isBefore(deadline); ) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                if (key.equals(record.key()) && isLast.test(record.value())) {
                    return record.value();
                }
            }
        }
        throw new TimeoutException();
    }

    static String setting(String name, String otherwise) {
        return System.getenv().getOrDefault("STATEFLOWS_" + name, otherwise);
    }
}
