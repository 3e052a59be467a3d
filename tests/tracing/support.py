"""The spans of a test, and the records that carry their contexts."""

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stateflows_es.model.topics import Topic

TRACE, SENDER = 0x0AF7651916CD43DD8448EB211C80319C, 0xB7AD6B7169203331
PARENT = f"00-{TRACE:032x}-{SENDER:016x}-01"
OTHER_PARENT = f"00-{7:032x}-{8:016x}-01"
TRACED = {"traceparent": PARENT, "tracestate": "shop=north"}


def own_span(name):
    return trace.get_tracer("user").start_as_current_span(name)


def traceparent_of(span):
    return f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-{span.context.trace_flags:02x}"


def failed(span):
    return span.status.status_code is trace.StatusCode.ERROR


def traces_on(host, topic=Topic.NOTIFICATIONS):
    """Each record's type with its trace headers."""
    return [
        (
            dict(record.headers)["ce_type"].decode(),
            *(text.decode() for name, text in record.headers if name.startswith("ce_trace")),
        )
        for record in host._log.committed(topic)
    ]


class Spans(SpanProcessor):
    def __init__(self):
        self.open = {}
        self._order = {}
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.open[span.context.span_id] = span.name
        self._order[span.context.span_id] = len(self._order)

    def on_end(self, span):
        del self.open[span.context.span_id]

    def clear(self):
        self._exporter.clear()

    @property
    def all(self):
        """Those that have ended, in the order that they began."""
        return sorted(self._exporter.get_finished_spans(), key=lambda span: self._order[span.context.span_id])

    @property
    def names(self):
        return [span.name for span in self.all]

    def named(self, ending):
        return [span for span in self.all if span.name.endswith(ending)]

    def one(self, ending):
        [span] = self.named(ending)
        return span

    def parent_of(self, span):
        return next((each for each in self.all if span.parent and each.context.span_id == span.parent.span_id), None)

    def above(self, span):
        """The names of its ancestors, the nearest first."""
        parent = self.parent_of(span)
        return [] if parent is None else [parent.name, *self.above(parent)]

    def tree(self, parent=None):
        """A line for each, indented by its depth."""
        children = [span for span in self.all if self.parent_of(span) is parent]
        return [line for span in children for line in (span.name, *(f"  {each}" for each in self.tree(span)))]
