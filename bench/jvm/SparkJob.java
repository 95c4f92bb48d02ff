import java.io.FileReader;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/** Runs the query, or the batch statements, in a properties file. It is Java so that no Python process counts against Spark. */
public class SparkJob {
    public static void main(String[] arguments) throws Exception {
        Properties job = new Properties();
        job.load(new FileReader(arguments[0]));
        SparkSession spark = SparkSession.builder().getOrCreate();
        if (job.containsKey("statements")) {
            for (String statement : job.getProperty("statements").split(";")) {
                spark.sql(statement).show(false);
            }
            spark.stop();
            return;
        }

        spark.readStream().format("kafka").options(section(job, "source.")).load().createTempView("kafka");
        Dataset<Row> input = spark.sql(job.getProperty("decode"));
        if (job.containsKey("lateness")) {
            input = input.withWatermark("ts", job.getProperty("lateness"));
        }
        input.createTempView("input");

        Trigger trigger = switch (job.getProperty("trigger")) {
            case "available-now" -> Trigger.AvailableNow();
            case "real-time" -> Trigger.RealTime("5 minutes");
            default -> Trigger.ProcessingTime(0);
        };
        spark.sql(job.getProperty("sql")).writeStream().format(job.getProperty("format")).options(section(job, "sink."))
            .outputMode(job.getProperty("mode")).trigger(trigger).start().awaitTermination();
        spark.stop();
    }

    private static Map<String, String> section(Properties job, String prefix) {
        Map<String, String> options = new HashMap<>();
        for (String key : job.stringPropertyNames()) {
            if (key.startsWith(prefix)) {
                options.put(key.substring(prefix.length()), job.getProperty(key));
            }
        }
        return options;
    }
}
