import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.*;
import java.util.zip.CRC32;
import org.apache.avro.*;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.avro.message.*;

/** Apache Avro's own library, as another program would use it. Reads a JSON array, and answers each of its items. */
public class AvroTool {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final HexFormat HEX = HexFormat.of();
    private static final Map<Long, Schema> SCHEMAS = new HashMap<>();
    private static final Map<String, byte[]> STORED = new HashMap<>();

    public static void main(String[] arguments) throws IOException {
        SchemaParser parser = new SchemaParser();
        List<SchemaParser.ParseResult> results = new ArrayList<>();
        for (File file : new File(arguments[0]).listFiles((directory, name) -> name.endsWith(".avsc"))) {
            results.add(parser.parse(file));
        }
        for (SchemaParser.ParseResult result : results) {
            SCHEMAS.put(SchemaNormalization.parsingFingerprint64(result.mainSchema()), result.mainSchema());
        }
        List<Object> answers = new ArrayList<>();
        for (JsonNode task : JSON.readTree(System.in)) {
            answers.add(switch (task.get("do").asText()) {
                case "read" -> read(task);
                case "write" -> write(parse(task.get("schema")), task.get("datum").toString());
                case "resolve" -> resolves(parse(task.get("old")), parse(task.get("new")));
                default -> throw new IllegalArgumentException(task.toString());
            });
        }
        JSON.writeValue(System.out, answers);
    }

    private static Schema parse(JsonNode schema) {
        return new Schema.Parser().parse(schema.toString());
    }

    private static String write(Schema schema, String datum) throws IOException {
        Object record = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, datum));
        return HEX.formatHex(bytes(new BinaryMessageEncoder<>(new GenericData(), schema).encode(record)));
    }

    private static boolean resolves(Schema old, Schema current) {
        return SchemaCompatibility.checkReaderWriterCompatibility(current, old).getType()
                == SchemaCompatibility.SchemaCompatibilityType.COMPATIBLE;
    }

    /** The record and, for one of the journal, each stored value that its changes lead to. */
    private static Object read(JsonNode task) throws IOException {
        GenericRecord record = Objects.requireNonNull(decode(HEX.parseHex(task.get("value").asText())), "no schema");
        List<Object> values = new ArrayList<>();
        if (task.get("topic").asText().equals("journal") && record.hasField("changes")) {
            for (Object item : (List<?>) record.get("changes")) {
                GenericRecord change = (GenericRecord) item;
                String name = task.get("partition") + "/" + change.get("record");
                byte[] value = switch (change.get("operation").toString()) {
                    case "Put" -> bytes(change.get("value"));
                    case "Patch" -> patch(STORED.get(name), decode(bytes(change.get("value"))));
                    default -> new byte[0];
                };
                STORED.put(name, value);
                values.add(value.length == 0 ? null : plain(Objects.requireNonNull(decode(value), name)));
            }
        }
        return Map.of("record", plain(record), "values", values);
    }

    private static byte[] patch(byte[] old, GenericRecord patch) {
        CRC32 crc = new CRC32();
        crc.update(old);
        if (crc.getValue() != (Long) patch.get("base_crc")) throw new IllegalStateException("wrong base");
        ByteArrayOutputStream result = new ByteArrayOutputStream();
        int from = 0;
        for (Object item : (List<?>) patch.get("splices")) {
            GenericRecord splice = (GenericRecord) item;
            result.write(old, from, (Integer) splice.get("start") - from);
            result.writeBytes(bytes(splice.get("insert")));
            from = (Integer) splice.get("end");
        }
        result.write(old, from, old.length - from);
        return result.toByteArray();
    }

    /** Null unless it is a single object in one of the schemas. */
    private static GenericRecord decode(byte[] value) throws IOException {
        if (value.length < 10 || value[0] != (byte) 0xC3 || value[1] != 1) return null;
        Schema schema = SCHEMAS.get(ByteBuffer.wrap(value, 2, 8).order(ByteOrder.LITTLE_ENDIAN).getLong());
        return schema == null ? null : new BinaryMessageDecoder<GenericRecord>(new GenericData(), schema).decode(value);
    }

    private static Object plain(Object value) throws IOException {
        if (value instanceof GenericRecord record) {
            Map<String, Object> fields = new LinkedHashMap<>();
            for (Schema.Field field : record.getSchema().getFields()) {
                fields.put(field.name(), plain(record.get(field.pos())));
            }
            return fields;
        }
        if (value instanceof Map<?, ?> map) {
            Map<String, Object> entries = new LinkedHashMap<>();
            for (Map.Entry<?, ?> entry : map.entrySet()) entries.put(entry.getKey().toString(), plain(entry.getValue()));
            return entries;
        }
        if (value instanceof List<?> list) {
            List<Object> items = new ArrayList<>();
            for (Object item : list) items.add(plain(item));
            return items;
        }
        if (value instanceof ByteBuffer || value instanceof GenericFixed) {
            GenericRecord inner = decode(bytes(value));
            return inner == null ? HEX.formatHex(bytes(value)) : plain(inner);
        }
        return value instanceof CharSequence || value instanceof GenericEnumSymbol ? value.toString() : value;
    }

    private static byte[] bytes(Object value) {
        if (value instanceof GenericFixed fixed) return fixed.bytes();
        byte[] copy = new byte[((ByteBuffer) value).remaining()];
        ((ByteBuffer) value).duplicate().get(copy);
        return copy;
    }
}
