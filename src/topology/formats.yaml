# The headers that other tools put on their dead letters. A topology's `watch.headers` takes the same fields.
spring:
  topic: [kafka_dlt-original-topic, kafka_original-topic]
  partition: [kafka_dlt-original-partition, kafka_original-partition]
  offset: [kafka_dlt-original-offset, kafka_original-offset]
  timestamp: [kafka_dlt-original-timestamp, kafka_original-timestamp]
  consumer: [kafka_dlt-original-consumer-group]
  # The plain class is mostly a wrapper of the listener's.
  exception:
    - kafka_dlt-exception-cause-fqcn
    - kafka_exception-cause-fqcn
    - kafka_dlt-exception-fqcn
    - kafka_exception-fqcn
    - kafka_dlt-key-exception-fqcn
    - kafka_key-exception-fqcn
  message: [kafka_dlt-exception-message, kafka_exception-message, kafka_dlt-key-exception-message, kafka_key-exception-message]
  stack:
    - kafka_dlt-exception-stacktrace
    - kafka_exception-stacktrace
    - kafka_dlt-key-exception-stacktrace
    - kafka_key-exception-stacktrace
  binary_numbers: true
  prefixes: [kafka_dlt-, kafka_original-, kafka_exception-, kafka_key-exception-, retry_topic-, springDeserializerException]
spring-cloud-stream:
  topic: [x-original-topic]
  partition: [x-original-partition]
  offset: [x-original-offset]
  timestamp: [x-original-timestamp]
  exception: [x-exception-fqcn]
  message: [x-exception-message]
  stack: [x-exception-stacktrace]
  binary_numbers: true
  prefixes: [x-original-timestamp-type]
connect:
  topic: [__connect.errors.topic]
  partition: [__connect.errors.partition]
  offset: [__connect.errors.offset]
  consumer: [__connect.errors.connector.name]
  exception: [__connect.errors.exception.class.name]
  message: [__connect.errors.exception.message]
  stack: [__connect.errors.exception.stacktrace]
  keeps_timestamp: true
  prefixes: [__connect.errors.]
streams:
  topic: [__streams.errors.topic]
  partition: [__streams.errors.partition]
  offset: [__streams.errors.offset]
  exception: [__streams.errors.exception, __streams.errors.exception.class.name]
  message: [__streams.errors.message, __streams.errors.exception.message]
  stack: [__streams.errors.stacktrace, __streams.errors.exception.stack_trace]
  keeps_timestamp: true
  prefixes: [__streams.errors.]
smallrye:
  topic: [dead-letter-topic]
  partition: [dead-letter-partition]
  offset: [dead-letter-offset]
  exception: [dead-letter-cause-class-name, dead-letter-exception-class-name]
  message: [dead-letter-reason]
  newest_first: true
  prefixes: [dead-letter-]
karafka:
  topic: [source_topic]
  partition: [source_partition]
  offset: [source_offset]
  consumer: [source_consumer_group]
  prefixes: [source_attempts, source_trace_id]
