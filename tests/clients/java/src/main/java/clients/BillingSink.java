package clients;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink connector that charges each record, and writes it to the output. */
public final class BillingSink extends SinkConnector {
  static final String ARGUMENTS = "billing.arguments";

  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public Class<Task> taskClass() {
    return Task.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int most) {
    return List.of(settings);
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public String version() {
    return "1";
  }

  @Override
  public void stop() {}

  public static final class Task extends SinkTask {
    private Job job;
    private KafkaProducer<byte[], byte[]> producer;

    @Override
    public void start(Map<String, String> settings) {
      job = Job.from(settings.get(ARGUMENTS).split("\n"));
      producer = new KafkaProducer<>(job.producer());
    }

    @Override
    public void put(Collection<SinkRecord> records) {
      for (SinkRecord record : records) {
        byte[] key = (byte[]) record.key();
        byte[] value = (byte[]) record.value();
        try {
          new Billing(job.fixedFile()).charge(key, value);
          producer.send(new ProducerRecord<>(job.output(), key, value));
        } catch (IllegalStateException | NumberFormatException failure) {
          // An exception that left `put` would kill the task, whatever `errors.tolerance` says.
          context.errantRecordReporter().report(record, failure);
        }
      }
    }

    @Override
    public void flush(Map<TopicPartition, OffsetAndMetadata> offsets) {
      producer.flush();
    }

    @Override
    public String version() {
      return "1";
    }

    @Override
    public void stop() {
      producer.close();
    }
  }
}
