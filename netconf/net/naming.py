"""Which blob each source means. A layer may reuse an earlier output's name, and then takes the name over."""

from collections import Counter

from netconf.layers.layer import Inserted
from netconf.net.unrolling import Wiring
from netconf.plan.plan import Plan


def part_reused_names(wiring: Wiring) -> None:
    """A source means the latest earlier output of its name. The last keeps the name; others become `name@layer`."""
    writers = Counter(name for layer in wiring for name in layer.output_names)
    latest: dict[str, str] = {}
    for layer, sources in wiring.items():
        sources[:] = [latest.get(name, name) for name in sources]
        for i, name in enumerate(layer.output_names):
            writers[name] -= 1
            layer.output_names[i] = latest[name] = f"{name}@{layer.name}" if writers[name] else name


class Detach(Inserted):
    """A copy through which no gradient passes."""

    def setup(self) -> None:
        source, output = self.sources[0], self.add_output(self.x.shape)
        output.original, output.labels, output.id_count = source, source.labels, source.id_count

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, self.x)


def with_detached_sources(wiring: Wiring) -> Wiring:
    """Honours `propagate_down: false`."""
    result: Wiring = {}
    for layer, sources in wiring.items():
        for i, (name, passes) in enumerate(zip(sources, layer.spec.propagate_down)):
            if not (passes or i == layer.label_source or isinstance(layer, Inserted)):
                result[detach := Detach(layer, f"{name}>{layer.name}[{i}]")] = [name]
                sources[i] = detach.name
        result[layer] = sources
    return result
