import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The Fine chart on Kafka Streams: plain branches, RocksDB, exactly once, one output record per event. */
public class Fines {
    public static class Data {
        public long cents;
        public String dismissal = "";
    }

    public static class Event {
        public String type;
        public Data data;
    }

    public record Output(boolean consumed, @JsonProperty("case") Case state) {}

    /** The rules of examples/fines/oracle.py. */
    public static class Case {
        public String closed = "New", notice = "Created", balance = "Unpaid", appeal = "NoAppeal";
        public long amount, expenses, paid;

        boolean apply(String activity, long cents, String dismissal) {
            long due = amount + expenses;
            if (closed.equals("New")) {
                if (!activity.equals("Create Fine")) return false;
                closed = "";
                amount = cents;
            } else if (activity.equals("Payment")) {
                paid += cents;
                balance = "PartlyPaid";
                if (closed.isEmpty() && paid >= due) closed = "Paid";
            } else if (!closed.isEmpty()) {
                return false;
            } else if (activity.equals("Send Fine") && notice.equals("Created")) {
                notice = "Sent";
                expenses += cents;
            } else if (activity.equals("Insert Fine Notification") && notice.equals("Sent")) {
                notice = "Notified";
            } else if (activity.equals("Add penalty") && notice.equals("Notified")) {
                notice = "Penalized";
                amount = cents;
            } else if (activity.equals("Send for Credit Collection") && paid < due) {
                closed = "InCollection";
            } else if (activity.equals("Send Appeal to Prefecture") && dismissal.equals("#")
                    || activity.equals("Appeal to Judge") && dismissal.equals("G")) {
                closed = "Dismissed";
            } else if (activity.equals("Insert Date Appeal to Prefecture") && appeal.equals("NoAppeal")) {
                appeal = "Filed";
            } else if (activity.equals("Send Appeal to Prefecture") && appeal.equals("Filed")) {
                appeal = "Forwarded";
            } else if (activity.equals("Receive Result Appeal from Prefecture") && appeal.equals("Forwarded")) {
                appeal = "Decided";
            } else if (activity.equals("Notify Result Appeal to Offender") && appeal.equals("Decided")) {
                appeal = "Communicated";
            } else if (activity.equals("Appeal to Judge") && !appeal.equals("AtJudge")) {
                appeal = "AtJudge";
            } else {
                return false;
            }
            return true;
        }
    }

    static final ObjectMapper JSON = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    static final ObjectReader EVENTS = JSON.readerFor(Event.class), CASES = JSON.readerFor(Case.class);
    static final ObjectWriter STATES = JSON.writerFor(Case.class), OUTPUTS = JSON.writerFor(Output.class);

    static class Handler extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
        private final CountDownLatch left;
        private KeyValueStore<byte[], byte[]> store;

        Handler(CountDownLatch left) {
            this.left = left;
        }

        @Override
        public void process(Record<byte[], byte[]> record) {
            if (store == null) store = context().getStateStore("cases");
            try {
                Event event = EVENTS.readValue(record.value());
                byte[] stored = store.get(record.key());
                Case state = stored == null ? new Case() : CASES.readValue(stored);
                boolean consumed = state.apply(event.type, event.data.cents, event.data.dismissal);
                if (consumed) store.put(record.key(), STATES.writeValueAsBytes(state));
                context().forward(record.withValue(OUTPUTS.writeValueAsBytes(new Output(consumed, state))));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            left.countDown();
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        String servers = arguments[0], source = arguments[1], sink = arguments[2], stateDirectory = arguments[3];
        CountDownLatch left = new CountDownLatch(Integer.parseInt(arguments[4]));

        Properties settings = new Properties();
        settings.put("bootstrap.servers", servers);
        settings.put("application.id", sink);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", "100");
        settings.put("num.stream.threads", "1");
        settings.put("producer.batch.size", "262144");
        // A transaction that follows another at once may be told to come back, by default 100 ms later.
        settings.put("producer.retry.backoff.ms", "5");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);

        var cases = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore("cases"), Serdes.ByteArray(), Serdes.ByteArray());
        Topology topology = new Topology()
                .addSource("events", source)
                .addProcessor("fines", () -> new Handler(left), "events")
                .addStateStore(cases.withCachingEnabled(), "fines")
                .addSink("outputs", sink, "fines");
        try (KafkaStreams streams = new KafkaStreams(topology, settings)) {
            streams.setStateListener((state, before) -> System.out.println(state));
            streams.setUncaughtExceptionHandler(error -> {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
                return null;
            });
            streams.start();
            left.await();
        }
    }
}
