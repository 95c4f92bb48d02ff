import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The least work of an exactly-once relay: each transaction holds the waiting records, and a marker with the offsets
 * after them. It is never restarted, so nothing reads the markers.
 *
 * <p>Arguments: bootstrap, source, sink, marker topic, partitions.
 */
public class BareRelay {
    /** The broker holds back a transaction whose id is still completing the last one, so several ids take turns. */
    private static final int PRODUCERS = 3;

    public static void main(String[] arguments) throws Exception {
        String bootstrap = arguments[0], source = arguments[1], sink = arguments[2], markers = arguments[3];
        long[] offsets = new long[Integer.parseInt(arguments[4])];
        var producers = IntStream.range(0, PRODUCERS).mapToObj(n -> producer(bootstrap, sink + n)).toList();

        // On one thread, the consumer's early fetch would hold only the first record that came during a commit.
        BlockingQueue<ConsumerRecord<byte[], byte[]>> waiting = new LinkedBlockingQueue<>();
        Thread reader = new Thread(() -> read(bootstrap, source, offsets.length, waiting));
        reader.setDaemon(true);
        reader.start();

        for (int turn = 0; ; turn = (turn + 1) % PRODUCERS) {
            var records = new ArrayList<>(List.of(waiting.take()));
            waiting.drainTo(records);
            var producer = producers.get(turn);
            producer.beginTransaction();
            for (var record : records) {
                producer.send(new ProducerRecord<>(sink, record.partition(), null, record.value()));
                offsets[record.partition()] = record.offset() + 1;
            }
            producer.send(new ProducerRecord<>(markers, 0, null, Arrays.toString(offsets).getBytes()));
            producer.commitTransaction();
        }
    }

    private static KafkaProducer<byte[], byte[]> producer(String bootstrap, String id) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", bootstrap);
        settings.put("transactional.id", id);
        settings.put("retry.backoff.ms", 1);
        settings.put("retry.backoff.max.ms", 1);
        // A commit sends at once, so this is never waited out. It keeps a transaction in one request.
        settings.put("linger.ms", 1000);
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.initTransactions();
        return producer;
    }

    private static void read(String bootstrap, String topic, int partitions, BlockingQueue<ConsumerRecord<byte[], byte[]>> waiting) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", bootstrap, "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(IntStream.range(0, partitions).mapToObj(n -> new TopicPartition(topic, n)).toList());
        while (true) {
            consumer.poll(Duration.ofSeconds(1)).forEach(waiting::add);
        }
    }
}
