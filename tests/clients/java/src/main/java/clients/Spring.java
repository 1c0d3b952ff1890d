package clients;

import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka: an error handler that publishes a dead letter at the first failure. */
public final class Spring {
  public static void main(String[] args) {
    Job job = Job.from(args);
    Billing billing = new Billing(job.fixedFile());
    var template = new KafkaTemplate<>(new DefaultKafkaProducerFactory<byte[], byte[]>(job.producer()));

    MessageListener<byte[], byte[]> listener =
        record -> {
          billing.charge(record.key(), record.value());
          template.send(job.output(), record.key(), record.value()).join();
        };
    var recoverer =
        new DeadLetterPublishingRecoverer(
            template, (record, failure) -> new TopicPartition(job.deadLetters(), record.partition()));

    var properties = new ContainerProperties(job.source());
    properties.setMessageListener(listener);
    var container =
        new KafkaMessageListenerContainer<>(
            new DefaultKafkaConsumerFactory<byte[], byte[]>(job.consumer()), properties);
    container.setCommonErrorHandler(new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0)));
    container.start();
  }
}
