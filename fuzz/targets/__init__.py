"""Each target gives its input to one parser, and holds the result to a reference or to a round trip."""

from fuzz.target import Target
from fuzz.targets import avro, envelopes, fetches, files, gateway, stored, texts

TARGETS = {
    each.name: each
    for module in (texts, envelopes, stored, avro, files, gateway, fetches)
    for each in vars(module).values()
    if isinstance(each, Target)
}
