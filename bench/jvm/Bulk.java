import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Moves records between a topic and a file with one on each line, which Python does too slowly.
 *
 * <p>Arguments: `fill` or `save`, bootstrap, topic, partitions, file. For `fill` also: copies, the milliseconds that each
 * copy adds to `ts`, codec, bytes of a compressed batch.
 */
public class Bulk {
    private static final String TIME_KEY = "\"ts\":";
    private static final int TIME_DIGITS = 13;
    private static final int THREADS = 2;

    private record Target(String bootstrap, String topic, int partitions) {}

    public static void main(String[] words) throws Exception {
        var target = new Target(words[1], words[2], Integer.parseInt(words[3]));
        if (words[0].equals("save")) {
            save(target, words[4]);
            return;
        }
        byte[][] records;
        try (var lines = Files.lines(Path.of(words[4]))) {
            records = lines.map(line -> line.getBytes(StandardCharsets.UTF_8)).toArray(byte[][]::new);
        }
        Map<String, Object> settings = Map.of("bootstrap.servers", target.bootstrap, "compression.type", words[7],
                "batch.size", words[8], "linger.ms", 5000, "max.request.size", 8 << 20, "send.buffer.bytes", 1 << 20);
        IntStream.range(0, THREADS).parallel().forEach(
                thread -> fill(target, settings, records, thread, Integer.parseInt(words[5]), Long.parseLong(words[6])));
    }

    /** Deals the records out in turn. A thread has its own partitions, so each keeps its order. */
    private static void fill(Target target, Map<String, Object> settings, byte[][] records, int thread, int copies, long stepMs) {
        Callback stopOnError = (sent, error) -> {
            if (error != null) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        };
        int[] timeAt = new int[records.length];
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int copy = 0; copy < copies; copy++) {
                for (int n = 0; n < records.length; n++) {
                    int partition = n % target.partitions;
                    if (partition % THREADS != thread) {
                        continue;
                    }
                    if (stepMs > 0 && copy == 0) {
                        timeAt[n] = new String(records[n], StandardCharsets.ISO_8859_1).indexOf(TIME_KEY) + TIME_KEY.length();
                    } else if (stepMs > 0) {
                        add(records[n], timeAt[n] + TIME_DIGITS - 1, stepMs);
                    }
                    producer.send(new ProducerRecord<>(target.topic, partition, null, records[n]), stopOnError);
                }
            }
        }
    }

    /** Adds to the decimal number whose last digit is at `last`. */
    private static void add(byte[] text, int last, long amount) {
        for (int at = last; amount > 0; at--, amount /= 10) {
            amount += text[at] - '0';
            text[at] = (byte) ('0' + amount % 10);
        }
    }

    /** Writes all that is committed. A record with no value becomes an empty object. */
    private static void save(Target target, String file) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", target.bootstrap, "isolation.level", "read_committed",
                "auto.offset.reset", "earliest", "max.poll.records", 10_000, "receive.buffer.bytes", 1 << 20, "fetch.max.wait.ms", 20);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
                var output = new BufferedOutputStream(new FileOutputStream(file), 1 << 20)) {
            consumer.assign(IntStream.range(0, target.partitions).mapToObj(n -> new TopicPartition(target.topic, n)).toList());
            var ends = new HashMap<>(consumer.endOffsets(consumer.assignment()));
            while (!ends.isEmpty()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    output.write(record.value() == null ? "{}".getBytes() : record.value());
                    output.write('\n');
                }
                ends.entrySet().removeIf(end -> consumer.position(end.getKey()) >= end.getValue());
            }
        }
    }
}
