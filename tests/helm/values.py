"""Values that several tests use, and ways to look into what is made of them."""

from tests.docs.test_examples import blocks
from tests.helm.control_plane import HERE
from tests.support.stage import REPOSITORY

GUIDE = REPOSITORY / "docs/kubernetes.md"
GUIDE_VALUES = [block for _, block in blocks(GUIDE, "yaml")]
EVERYTHING = (HERE / "everything.yaml").read_text()
LEAST = {
    "image": {"repository": "shop", "tag": "1"},
    "app": "shop:app",
    "prefix": "shop",
    "kafka": {"bootstrapServers": "kafka:9092"},
}
REFERENCE = {"name": "some", "key": "key"}
WORKLOADS = {"topics": "Job", "worker": "StatefulSet", "gateway": "Deployment", "projector": "Deployment"}


def template_of(objects, role):
    return objects[WORKLOADS[role], role]["spec"]["template"]


def container_of(objects, role):
    [container] = template_of(objects, role)["spec"]["containers"]
    return container


def variables_of(objects, role):
    return {each["name"]: each.get("valueFrom", each.get("value")) for each in container_of(objects, role)["env"]}
