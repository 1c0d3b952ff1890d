package clients;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;

/** Kafka Streams: its stock handler writes a dead letter and carries on. */
public final class Streams {
  public static void main(String[] args) {
    Job job = Job.from(args);
    StreamsBuilder builder = new StreamsBuilder();
    builder.<byte[], byte[]>stream(job.source()).peek(new Billing(job.fixedFile())::charge).to(job.output());

    Properties settings = new Properties();
    settings.putAll(Job.membership());
    settings.put("bootstrap.servers", job.brokers());
    settings.put("application.id", job.name());
    settings.put("isolation.level", "read_committed");
    settings.put("commit.interval.ms", 100);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("processing.exception.handler", LogAndContinueProcessingExceptionHandler.class);
    settings.put("errors.dead.letter.queue.topic.name", job.deadLetters());
    new KafkaStreams(builder.build(), settings).start();
  }
}
