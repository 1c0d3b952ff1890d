"""Dead letters as Spring Kafka writes them: five causes, each with a stack trace of about 3 kB."""

import struct
from dataclasses import dataclass, replace

from .broker import Record

WRAPPER = "org.springframework.kafka.listener.ListenerExecutionFailedException"
CONSUMER = "org.springframework.kafka.listener.KafkaMessageListenerContainer$ListenerConsumer"
ADAPTERS = "org.springframework.kafka.listener.adapter"
INVOCABLE = "org.springframework.messaging.handler.invocation.InvocableHandlerMethod"


def frames(*calls: str) -> str:
    """Each call is `package.Class.method:line`."""
    lines = []
    for method, line in (call.split(":") for call in calls):
        file = method.split(".")[-2].partition("$")[0]
        lines.append(f"\tat {method}({file}.java:{line})\n")
    return "".join(lines)


CONTAINER_FRAMES = frames(
    f"{CONSUMER}.decorateException:3462",
    f"{CONSUMER}.doInvokeOnMessage:3329",
    f"{CONSUMER}.invokeOnMessage:3292",
    f"{CONSUMER}.doInvokeRecordListener:3202",
    f"{CONSUMER}.doInvokeWithRecords:3014",
    f"{CONSUMER}.invokeRecordListener:2900",
    f"{CONSUMER}.invokeListener:2475",
    f"{CONSUMER}.invokeIfHaveRecords:1691",
    f"{CONSUMER}.pollAndInvoke:1593",
    f"{CONSUMER}.run:1447",
    "java.base/java.util.concurrent.CompletableFuture$AsyncRun.run:1804",
    "java.base/java.lang.Thread.run:840",
)
LISTENER_FRAMES = frames(
    "com.example.billing.BillingService.charge:88",
    "com.example.billing.OrderListener.onOrder:34",
    "java.base/jdk.internal.reflect.DirectMethodHandleAccessor.invoke:103",
    "java.base/java.lang.reflect.Method.invoke:580",
    f"{INVOCABLE}.doInvoke:169",
    f"{INVOCABLE}.invoke:119",
    f"{ADAPTERS}.HandlerAdapter.invoke:78",
    f"{ADAPTERS}.MessagingMessageListenerAdapter.invokeHandler:475",
    f"{ADAPTERS}.RecordMessagingMessageListenerAdapter.onMessage:85",
    f"{CONSUMER}.doInvokeOnMessage:3325",
)


@dataclass(frozen=True)
class Cause:
    exception: str
    message: str
    frame: str


def cause(exception: str, message: str, thrower: str) -> Cause:
    return Cause(exception, message, frames(f"com.example.billing.{thrower}"))


CAUSES = (
    cause("java.lang.IllegalStateException", "no account for {key}", "Accounts.find:41"),
    cause("java.lang.NumberFormatException", 'For input string: "{offset},50"', "Totals.parse:19"),
    cause("java.lang.NullPointerException", 'Cannot invoke "String.trim()" because "vat" is null', "Tax.rate:57"),
    cause("java.io.UncheckedIOException", "Read timed out after {offset} ms", "LedgerClient.post:112"),
    cause("org.springframework.dao.DuplicateKeyException", "Key (id)=({key}) already exists", "Invoices.insert:73"),
)


def dead_letter(record: Record, topic: str, offset: int, why: Cause) -> Record:
    message = why.message.format(key=(record.key or b"").decode(), offset=offset)
    trace = (
        f"{WRAPPER}: Listener failed\n{CONTAINER_FRAMES}"
        f"Caused by: {why.exception}: {message}\n{why.frame}{LISTENER_FRAMES}\t... 10 more\n"
    )
    headers: list[tuple[str, str | bytes | None]] = [
        ("kafka_dlt-exception-fqcn", WRAPPER),
        ("kafka_dlt-exception-cause-fqcn", why.exception),
        ("kafka_dlt-exception-message", f"Listener failed; {message}"),
        ("kafka_dlt-exception-stacktrace", trace),
        ("kafka_dlt-original-topic", topic),
        ("kafka_dlt-original-partition", struct.pack(">i", record.partition)),
        ("kafka_dlt-original-offset", struct.pack(">q", offset)),
        ("kafka_dlt-original-timestamp", struct.pack(">q", record.timestamp)),
        ("kafka_dlt-original-timestamp-type", "CreateTime"),
        ("kafka_dlt-original-consumer-group", "billing"),
    ]
    return replace(record, headers=headers, timestamp=0)
